//! A small folder tree in memory, stored under the hash of its content so that an unchanged one is written once.

use std::collections::BTreeMap;
use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt, lchown, symlink};
use std::path::{Path, PathBuf};

use sha2::{Digest, Sha256};

/// With more files than this, one flush of the filesystem is quicker than one of each.
const MANY_FILES: usize = 200;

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

impl Node {
    fn is_folder(&self) -> bool {
        matches!(self, Self::Folder(_) | Self::Home)
    }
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

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Copies what everyone on the host may read. Symlinks stay symlinks, so they resolve inside the sandbox.
    pub fn copy(&mut self, from: &Path, to: &Path) {
        let Ok(metadata) = fs::symlink_metadata(from) else { return };
        if metadata.is_symlink() {
            let _ = fs::read_link(from).map(|target| self.link(to, target));
        } else if metadata.is_dir() && metadata.mode() & 0o005 == 0o005 {
            for entry in fs::read_dir(from).into_iter().flatten().flatten() {
                self.copy(&entry.path(), &to.join(entry.file_name()));
            }
        } else if metadata.is_file() && metadata.mode() & 0o004 != 0 {
            let mode = if metadata.mode() & 0o001 == 0 { 0o644 } else { 0o755 };
            let _ = fs::read(from).map(|content| self.file(to, mode, content));
        }
    }

    /// Gives the tree's folder below `parent`, writing it if need be. `user` is the id that homes need, if any.
    pub fn store(&self, parent: &Path, user: Option<u32>) -> io::Result<PathBuf> {
        let dir = parent.join(format!("host-{}", self.digest()));
        if !dir.exists() {
            self.store_as(&dir, user)?;
        }
        Ok(dir)
    }

    /// `dir` appears whole or not at all. Its name must stand for the content, since another writer may come first.
    pub fn store_as(&self, dir: &Path, user: Option<u32>) -> io::Result<()> {
        let parent = dir.parent().ok_or(io::ErrorKind::InvalidInput)?;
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
        let mut files = self.0.iter().filter(|(_, node)| matches!(node, Node::File(..)));
        if files.clone().count() > MANY_FILES {
            rustix::fs::syncfs(File::open(draft.path())?)?;
        } else {
            files.try_for_each(|(path, _)| File::open(draft.path().join(path))?.sync_data())?;
        }
        match fs::rename(draft.path(), dir) {
            Err(error) if error.kind() == io::ErrorKind::DirectoryNotEmpty => Ok(()),
            result => result,
        }
    }

    /// The later node wins, and none is ever below a link, through which it would be written to the host.
    fn add(&mut self, path: PathBuf, node: Node) {
        for parent in path.ancestors().skip(1).filter(|parent| !parent.as_os_str().is_empty()) {
            if !self.0.get(parent).is_some_and(Node::is_folder) {
                self.0.insert(parent.into(), Node::Folder(0o755));
            }
        }
        if !node.is_folder() && self.0.get(&path).is_some_and(Node::is_folder) {
            self.0.retain(|other, _| !other.starts_with(&path));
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_is_written_through_a_link() {
        let (parent, outside) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        let mut tree = Tree::default();
        tree.link("first", outside.path());
        tree.file("first/file", 0o644, Vec::new());
        tree.file("last/file", 0o644, Vec::new());
        tree.link("last", outside.path());
        assert!(tree.store(parent.path(), None).unwrap().join("first/file").exists());
        assert_eq!(fs::read_dir(outside.path()).unwrap().count(), 0);
    }
}
