//! The `host` template: the host's programs and libraries, under a generated `/etc`.

mod apt;
pub mod etc;
mod tree;
pub mod trust;

use std::collections::BTreeMap;
use std::path::{Component, Path, PathBuf};
use std::time::SystemTime;
use std::{fs, io};

use parking_lot::Mutex;
use stockade_api::{Code, Error, Result};
use stockade_policy::Packages;
use stockade_runtime::{Overlay, remove_tree};
use tree::Tree;
pub use trust::ADDED_ROOTS;

pub const DEFAULT_USER: &str = "user";
const HOME: &str = "home/user";

/// Shown from the host. On most systems all but `usr` are symlinks into it.
const SHOWN: [&str; 7] = ["usr", "bin", "sbin", "lib", "lib32", "lib64", "libx32"];
/// Installing a package changes one of these, and the generated layers are then made again.
const WATCHED: [&str; 3] = ["/etc/ld.so.cache", "/etc/alternatives", "/usr/bin"];
/// Where npm and pip keep machine-wide settings, tokens included, beside their own installation. Shown as empty.
const BLANKED: [&str; 3] = ["usr/etc/npmrc", "usr/pip.conf", "usr/local/pip.conf"];

/// The last folder holds `python` for hosts where nothing can be laid over `/usr`.
const PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin:/opt/stockade/bin";

pub struct HostTemplate {
    dir: PathBuf,
    layer_user: Option<u32>,
    trusted_pem: Mutex<String>,
    current: Mutex<Option<Generation>>,
    /// Held while dpkg's database is copied, so that a burst of creates does it once.
    copying: Mutex<()>,
}

#[derive(Clone)]
struct Generation {
    stamps: [Option<SystemTime>; 3],
    dir: PathBuf,
    folders: Vec<&'static str>,
}

impl HostTemplate {
    /// Every sandbox trusts the certificates in `trusted_pem` beside the host's roots.
    pub fn new(data_dir: &Path, layer_user: Option<u32>, trusted_pem: String) -> Result<Self> {
        if let Some(shown) = SHOWN.iter().find(|name| data_dir.starts_with(Path::new("/").join(name))) {
            let message = format!("the data directory {} is under /{shown}, which sandboxes see", data_dir.display());
            return Err(Error::new(Code::HostUnsupported, message, "set STOCKADE_DATA_DIR to a folder elsewhere"));
        }
        Ok(Self {
            dir: data_dir.join("templates"),
            layer_user,
            trusted_pem: trusted_pem.into(),
            current: Mutex::default(),
            copying: Mutex::default(),
        })
    }

    /// In place of those that it was made with.
    pub fn trust(&self, pem: String) {
        let mut current = self.current.lock();
        (*self.trusted_pem.lock(), *current) = (pem, None);
    }

    pub fn environment(&self) -> BTreeMap<String, String> {
        let variables = [("PATH", PATH), ("LANG", "C.UTF-8")].into_iter().chain(trust::VARIABLES);
        variables.map(|(name, value)| (name.into(), value.into())).collect()
    }

    /// The root, then each folder of the host's.
    pub fn overlays(&self, with_workspace: bool, packages: &Packages) -> io::Result<Vec<Overlay>> {
        let Generation { dir, folders, .. } = self.generation()?;
        let mut root = self.package_layers(packages)?;
        root.extend(with_workspace.then(|| dir.join("workspace")).into_iter().chain([dir.join("root")]));
        let mut settings = packages.values().flat_map(|sources| sources.files.keys());
        let is_home_empty = !settings.any(|path| below_root(path).is_ok_and(|it| it.starts_with(HOME)));
        let direct = is_home_empty.then(|| HOME.into());
        let root = Overlay { name: "root".into(), layers: root, direct, ..Overlay::default() };
        let shown = folders.into_iter().map(|name| {
            let additions = (name == "usr").then(|| dir.join("usr"));
            let layers = additions.into_iter().chain([Path::new("/").join(name)]).collect();
            Overlay { name: name.into(), layers, over_host: true, ..Overlay::default() }
        });
        Ok([root].into_iter().chain(shown).collect())
    }

    /// What goes over an image: the mount point of a workspace, and package settings.
    pub fn layers_over_image(&self, with_workspace: bool, packages: &Packages) -> io::Result<Vec<PathBuf>> {
        let workspace = with_workspace.then(|| self.generation().map(|it| it.dir.join("workspace"))).transpose()?;
        Ok(self.package_layers(packages)?.into_iter().chain(workspace).collect())
    }

    /// Removes older generations, and the package settings, which are made again on demand. No sandbox may be running.
    pub fn prune(&self) {
        let Ok(current) = self.generation() else { return };
        let kept = [current.dir, apt::database_dir(&self.dir)];
        for entry in fs::read_dir(&self.dir).into_iter().flatten().flatten().filter(|it| !kept.contains(&it.path())) {
            if let Err(error) = remove_tree(&entry.path()) {
                tracing::warn!(%error, "cannot remove an old template");
            }
        }
    }

    fn package_layers(&self, packages: &Packages) -> io::Result<Vec<PathBuf>> {
        let (root, mut tree, mut dirs) = (Path::new("root"), Tree::default(), Vec::new());
        if packages.contains_key("apt") {
            apt::fill_settings(&mut tree, root);
            let (database, _turn) = (apt::database_dir(&self.dir), self.copying.lock());
            if !database.exists() {
                apt::store_database(&database)?;
            }
            dirs.push(database);
        }
        for (path, text) in packages.values().flat_map(|sources| &sources.files) {
            tree.file(root.join(below_root(path)?), 0o644, text.as_bytes().into());
        }
        if !tree.is_empty() {
            dirs.insert(0, tree.store(&self.dir, None)?);
        }
        Ok(dirs.into_iter().map(|dir| dir.join(root)).collect())
    }

    fn generation(&self) -> io::Result<Generation> {
        let stamps = WATCHED.map(|path| fs::metadata(path).and_then(|it| it.modified()).ok());
        let mut current = self.current.lock();
        if let Some(fresh) = current.as_ref().filter(|generation| generation.stamps == stamps) {
            return Ok(fresh.clone());
        }
        let (tree, folders) = describe(&self.trusted_pem.lock());
        Ok(current.insert(Generation { stamps, dir: tree.store(&self.dir, self.layer_user)?, folders }).clone())
    }
}

fn below_root(path: &str) -> io::Result<&Path> {
    let is_plain =
        |it: &&Path| it.file_name().is_some() && it.components().all(|it| matches!(it, Component::Normal(_)));
    let relative = Path::new(path).strip_prefix("/").ok().filter(is_plain);
    relative
        .ok_or_else(|| io::Error::new(io::ErrorKind::InvalidInput, format!("{path:?} is not a plain absolute path")))
}

/// The layers `root`, `usr` and `workspace`, and which of the host's folders are real ones.
fn describe(trusted_pem: &str) -> (Tree, Vec<&'static str>) {
    let (mut tree, mut folders) = (Tree::default(), Vec::new());
    for name in ["dev", "proc", "sys", "run", "mnt", "srv", "opt", "var/cache", "var/lib", "var/log"] {
        tree.folder(format!("root/{name}"), 0o755);
    }
    for name in ["tmp", "var/tmp", "run/lock"] {
        tree.folder(format!("root/{name}"), 0o1777);
    }
    tree.link("root/var/run", "../run");
    tree.folder("root/root", 0o700);
    tree.home(Path::new("root").join(HOME));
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
    // Also if the host has none yet, since a running sandbox would see one that is written later.
    for path in BLANKED.map(Path::new) {
        if !path.ancestors().skip(1).any(|folder| Path::new("/").join(folder).is_symlink()) {
            tree.file(path, 0o644, Vec::new());
        }
    }
    let find = |name| ["/usr/local/bin", "/usr/bin"].iter().map(|bin| Path::new(bin).join(name)).find(|it| it.exists());
    if let (None, Some(python3)) = (find("python"), find("python3")) {
        tree.link("usr/bin/python", &python3);
        tree.link("root/opt/stockade/bin/python", python3);
    }
    etc::fill(&mut tree, Path::new("root/etc"));
    trust::fill(&mut tree, trusted_pem);
    apt::fill_folders(&mut tree, Path::new("root"));
    (tree, folders)
}

#[cfg(test)]
mod tests {
    use stockade_policy::Sources;

    use super::*;

    const PEM: &str = "-----BEGIN CERTIFICATE-----\nAAAA\n-----END CERTIFICATE-----\n";

    fn template() -> (tempfile::TempDir, HostTemplate) {
        let data = tempfile::tempdir().unwrap();
        fs::create_dir(data.path().join("templates")).unwrap();
        let template = HostTemplate::new(data.path(), None, PEM.into()).unwrap();
        (data, template)
    }

    fn with_file(path: &str) -> Packages {
        [("npm".into(), Sources { files: [(path.into(), "text".into())].into(), ..Sources::default() })].into()
    }

    #[test]
    fn every_file_that_a_variable_names_has_the_added_certificate() {
        let (_data, template) = template();
        let [root] = &template.overlays(false, &Packages::new()).unwrap()[0].layers[..] else { panic!() };
        for name in ["SSL_CERT_FILE", "REQUESTS_CA_BUNDLE", "DENO_CERT"] {
            assert!(fs::read_to_string(root.join(&template.environment()[name][1..])).unwrap().ends_with(PEM));
        }
    }

    #[test]
    fn package_settings_are_a_layer_that_is_reused_and_pruned() {
        let (_data, template) = template();
        let layers = || template.overlays(false, &with_file("/etc/a/b")).unwrap().remove(0).layers;
        let first = layers();
        assert_eq!(fs::read_to_string(first[0].join("etc/a/b")).unwrap(), "text");
        assert_eq!(layers(), first);
        template.prune();
        assert!(!first[0].exists() && first[1].exists());
        for path in ["/", "a", "/a/../../b"] {
            assert!(template.overlays(false, &with_file(path)).is_err(), "{path}");
        }
    }

    #[test]
    fn a_home_that_has_package_settings_stays_in_the_overlay() {
        let (_data, template) = template();
        let direct = |path| template.overlays(false, &with_file(path)).unwrap().remove(0).direct;
        assert_eq!([direct("/etc/npmrc"), direct("/home/user/.npmrc")], [Some(HOME.into()), None]);
    }
}
