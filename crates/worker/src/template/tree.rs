//! A small folder tree in memory, stored under the hash of its content so that an unchanged one is written once.

use std::collections::BTreeMap;
use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{PermissionsExt, lchown, symlink};
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

#[derive(Default)]
pub struct Tree(BTreeMap<PathBuf, Node>);

#[derive(Debug)]
enum Node {
    Folder(u32),
    /// A folder that belongs to the sandbox's `user`.
    Home,
    File(u32, Vec<u8>),
    Link(PathBuf),
}

impl Tree {
    pub fn folder(&mut self, path: impl Into<PathBuf>, mode: u32) {
        self.add(path.into(), Node::Folder(mode));
    }

    pub fn home(&mut self, path: impl Into<PathBuf>) {
        self.add(path.into(), Node::Home);
    }

    pub fn file(&mut self, path: impl Into<PathBuf>, mode: u32, content: Vec<u8>) {
        self.add(path.into(), Node::File(mode, content));
    }

    pub fn link(&mut self, path: impl Into<PathBuf>, target: impl Into<PathBuf>) {
        self.add(path.into(), Node::Link(target.into()));
    }

    /// Gives the tree's folder below `parent`, writing it if need be. `user` is the id that homes need, if any.
    pub fn store(&self, parent: &Path, user: Option<u32>) -> io::Result<PathBuf> {
        let dir = parent.join(format!("host-{}", self.digest()));
        if dir.exists() {
            return Ok(dir);
        }
        let draft = tempfile::Builder::new().prefix("draft-").tempdir_in(parent)?;
        // A folder sorts before what is in it.
        for (path, node) in &self.0 {
            let path = draft.path().join(path);
            let set_mode = |mode| fs::set_permissions(&path, Permissions::from_mode(mode));
            match node {
                Node::Folder(mode) => fs::create_dir(&path).and_then(|()| set_mode(*mode))?,
                Node::Home => {
                    fs::create_dir(&path).and_then(|()| set_mode(0o755)).and_then(|()| lchown(&path, user, user))?
                }
                Node::File(mode, content) => fs::write(&path, content).and_then(|()| set_mode(*mode))?,
                Node::Link(target) => symlink(target, &path)?,
            }
        }
        // The name promises the content, also after a power cut.
        for (path, _) in self.0.iter().filter(|(_, node)| matches!(node, Node::File(..))) {
            File::open(draft.path().join(path))?.sync_data()?;
        }
        fs::rename(draft.path(), &dir)?;
        Ok(dir)
    }

    fn add(&mut self, path: PathBuf, node: Node) {
        for parent in path.ancestors().skip(1).filter(|parent| !parent.as_os_str().is_empty()) {
            self.0.entry(parent.into()).or_insert(Node::Folder(0o755));
        }
        self.0.insert(path, node);
    }

    fn digest(&self) -> String {
        let mut hasher = Sha256::new();
        for (path, node) in &self.0 {
            match node {
                Node::File(mode, content) => {
                    hasher.update(format!("{path:?} {mode} {}\n", content.len()));
                    hasher.update(content);
                }
                other => hasher.update(format!("{path:?} {other:?}\n")),
            }
        }
        hex::encode(&hasher.finalize()[..8])
    }
}
