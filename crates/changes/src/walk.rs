//! Visits what differs between two folders, without a look at what the upper layer has left alone.

use std::collections::BTreeSet;
use std::io;
use std::path::Path;

use crate::layers::{Folder, Node};

/// What an archive may have.
const MAX_DEPTH: usize = 255;
const MAX_PATH: usize = 4095;

pub trait Visitor {
    /// At least one of them is there, and they are not the same entry. Says whether to go into a folder.
    fn entry(&mut self, path: &Path, old: Option<&Node>, new: Option<&Node>) -> io::Result<bool>;

    fn enter(&mut self, _path: &Path, _new: Option<&Folder>) -> io::Result<()> {
        Ok(())
    }

    fn leave(&mut self) {}
}

/// In order of name, and each folder before its content. `path` is what the two are called.
pub fn walk(old: Option<&Folder>, new: Option<&Folder>, path: &Path, visitor: &mut impl Visitor) -> io::Result<()> {
    let mut names = BTreeSet::new();
    let only_upper = old.zip(new).is_some_and(|(old, new)| new.is_over(old));
    old.iter().chain(&new).try_for_each(|folder| folder.add_names(only_upper, &mut names))?;
    if names.is_empty() {
        return Ok(());
    } else if path.iter().count() >= MAX_DEPTH || path.as_os_str().len() + 256 > MAX_PATH {
        return Err(crate::too_large(format!("folders nest too deep in {:.200}", path.to_string_lossy())));
    }
    visitor.enter(path, new)?;
    for name in names {
        let path = path.join(&name);
        let [before, after] = [old, new].map(|side| side.map_or(Ok(None), |folder| folder.find(&name)));
        let (before, after) = (before?, after?);
        let is_folder = before.iter().chain(&after).any(|node| node.metadata.is_dir());
        let is_same = before.as_ref().map(Node::identity) == after.as_ref().map(Node::identity);
        let named = |error: io::Error| io::Error::new(error.kind(), format!("{path:?}: {error}"));
        if is_same && !is_folder {
            continue;
        }
        if visitor.entry(&path, before.as_ref(), after.as_ref()).map_err(named)? && is_folder {
            let [old, new] = [old, new].map(|side| side.map_or(Ok(None), |folder| folder.enter(&name)));
            walk(old?.as_ref(), new?.as_ref(), &path, visitor)?;
        }
    }
    visitor.leave();
    Ok(())
}
