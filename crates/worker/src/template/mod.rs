//! The `host` template: the host's programs and libraries, under a generated `/etc`.

mod etc;
mod tree;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::SystemTime;
use std::{fs, io};

use parking_lot::Mutex;
use stockade_api::{Code, Error, Result};
use stockade_runtime::{Overlay, remove_tree};
use tree::Tree;

pub const DEFAULT_USER: &str = "user";

/// Shown from the host. On most systems all but `usr` are symlinks into it.
const SHOWN: [&str; 7] = ["usr", "bin", "sbin", "lib", "lib32", "lib64", "libx32"];
/// Installing a package changes one of these, and the generated layers are then made again.
const WATCHED: [&str; 3] = ["/etc/ld.so.cache", "/etc/alternatives", "/usr/bin"];

/// The last folder holds `python` for hosts where nothing can be laid over `/usr`.
const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:/opt/stockade/bin";

pub struct HostTemplate {
    dir: PathBuf,
    layer_user: Option<u32>,
    current: Mutex<Option<Generation>>,
}

#[derive(Clone)]
struct Generation {
    stamps: [Option<SystemTime>; 3],
    dir: PathBuf,
    folders: Vec<&'static str>,
}

impl HostTemplate {
    pub fn new(data_dir: &Path, layer_user: Option<u32>) -> Result<Self> {
        if let Some(shown) = SHOWN.iter().find(|name| data_dir.starts_with(Path::new("/").join(name))) {
            let message = format!("the data directory {} is under /{shown}, which sandboxes see", data_dir.display());
            return Err(Error::new(Code::HostUnsupported, message, "set STOCKADE_DATA_DIR to a folder elsewhere"));
        }
        Ok(Self { dir: data_dir.join("templates"), layer_user, current: Mutex::default() })
    }

    pub fn environment(&self) -> BTreeMap<String, String> {
        [("PATH", PATH), ("LANG", "C.UTF-8")].map(|(name, value)| (name.into(), value.into())).into()
    }

    /// The root, then each folder of the host's.
    pub fn overlays(&self, with_workspace: bool) -> io::Result<Vec<Overlay>> {
        let Generation { dir, folders, .. } = self.generation()?;
        let root = with_workspace.then(|| dir.join("workspace")).into_iter().chain([dir.join("root")]).collect();
        let root = Overlay { name: "root".into(), layers: root, for_user: false, over_host: false };
        let shown = folders.into_iter().map(|name| {
            let additions = (name == "usr").then(|| dir.join("usr"));
            let layers = additions.into_iter().chain([Path::new("/").join(name)]).collect();
            Overlay { name: name.into(), layers, for_user: false, over_host: true }
        });
        Ok([root].into_iter().chain(shown).collect())
    }

    /// Removes older generations. No sandbox may be running.
    pub fn prune(&self) {
        let Ok(current) = self.generation() else { return };
        for entry in fs::read_dir(&self.dir).into_iter().flatten().flatten().filter(|it| it.path() != current.dir) {
            if let Err(error) = remove_tree(&entry.path()) {
                tracing::warn!(%error, "cannot remove an old template");
            }
        }
    }

    fn generation(&self) -> io::Result<Generation> {
        let stamps = WATCHED.map(|path| fs::metadata(path).and_then(|it| it.modified()).ok());
        let mut current = self.current.lock();
        if let Some(fresh) = current.as_ref().filter(|generation| generation.stamps == stamps) {
            return Ok(fresh.clone());
        }
        let (tree, folders) = describe();
        Ok(current.insert(Generation { stamps, dir: tree.store(&self.dir, self.layer_user)?, folders }).clone())
    }
}

/// The layers `root`, `usr` and `workspace`, and which of the host's folders are real ones.
fn describe() -> (Tree, Vec<&'static str>) {
    let (mut tree, mut folders) = (Tree::default(), Vec::new());
    for name in ["dev", "proc", "sys", "run", "mnt", "srv", "opt", "var/cache", "var/lib", "var/log"] {
        tree.folder(format!("root/{name}"), 0o755);
    }
    for name in ["tmp", "var/tmp", "run/lock"] {
        tree.folder(format!("root/{name}"), 0o1777);
    }
    tree.link("root/var/run", "../run");
    tree.folder("root/root", 0o700);
    tree.home("root/home/user");
    tree.folder("workspace/workspace", 0o755);
    tree.folder("usr", 0o755);
    for name in SHOWN {
        let on_host = Path::new("/").join(name);
        if let Ok(target) = fs::read_link(&on_host) {
            tree.link(format!("root/{name}"), target);
        } else if on_host.is_dir() {
            tree.folder(format!("root/{name}"), 0o755);
            folders.push(name);
        }
    }
    // Settings of locally built programs may hold secrets. A link in a higher layer hides the host's folder.
    if ["/usr/local", "/usr/local/etc"].iter().all(|path| fs::symlink_metadata(path).is_ok_and(|it| it.is_dir())) {
        tree.folder("root/etc/local", 0o755);
        tree.link("usr/local/etc", "/etc/local");
    }
    let find = |name| ["/usr/local/bin", "/usr/bin"].iter().map(|bin| Path::new(bin).join(name)).find(|it| it.exists());
    if let (None, Some(python3)) = (find("python"), find("python3")) {
        tree.link("usr/bin/python", &python3);
        tree.link("root/opt/stockade/bin/python", python3);
    }
    etc::fill(&mut tree, Path::new("root/etc"));
    (tree, folders)
}
