//! An isolate's filesystem. It is all in the process's memory, and has only files and folders.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap};
use std::time::{Duration, SystemTime};

use crate::HOME;

/// Counted for each name, beside its length.
const NAME_COST: usize = 256;
const MAX_PATH: usize = 4096;
const NULL: &str = "/dev/null";
/// Nothing below it can be changed.
const FIXED: &str = "/usr";

/// Numbered as in WASI 0.2.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    BadHandle = 3,
    Exists = 7,
    Invalid = 12,
    IsFolder = 14,
    TooLong = 18,
    Missing = 20,
    NoSpace = 23,
    NotFolder = 24,
    NotEmpty = 25,
    Unsupported = 27,
    ReadOnly = 33,
}

impl std::fmt::Display for Fault {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::BadHandle => "EBADF: bad file descriptor",
            Self::Exists => "EEXIST: file already exists",
            Self::Invalid => "EINVAL: invalid argument",
            Self::IsFolder => "EISDIR: is a directory",
            Self::TooLong => "ENAMETOOLONG: name too long",
            Self::Missing => "ENOENT: no such file or directory",
            Self::NoSpace => "ENOSPC: no space left on device",
            Self::NotFolder => "ENOTDIR: not a directory",
            Self::NotEmpty => "ENOTEMPTY: directory not empty",
            Self::Unsupported => "ENOTSUP: operation not supported",
            Self::ReadOnly => "EROFS: read-only file system",
        })
    }
}

type Result<T> = std::result::Result<T, Fault>;
pub type NodeId = u32;

pub struct Node {
    /// A folder has none.
    pub content: Option<Cow<'static, [u8]>>,
    pub modified: Duration,
    /// Its name, and the handles to it.
    holders: usize,
}

#[derive(Default)]
pub struct Files {
    /// By whole path. The root's is empty.
    names: BTreeMap<String, NodeId>,
    nodes: HashMap<NodeId, Node>,
    last: NodeId,
    null: NodeId,
    pub used: usize,
    /// The most that `used` may become.
    pub room: usize,
    pub was_full: bool,
}

pub fn now() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}

/// The whole path of `path`, as seen from `folder`.
pub fn resolve(folder: &str, path: &str) -> String {
    let (folder, path) = match path.strip_prefix('~').filter(|rest| rest.is_empty() || rest.starts_with('/')) {
        Some(rest) if folder == HOME => (HOME, rest),
        _ => (if path.starts_with('/') { "" } else { folder }, path),
    };
    let mut whole = String::new();
    for part in folder.split('/').chain(path.split('/')) {
        match part {
            "" | "." => {}
            ".." => whole.truncate(parent(&whole).len()),
            name => whole.extend(["/", name]),
        }
    }
    whole
}

fn parent(path: &str) -> &str {
    path.rsplit_once('/').map_or("", |(parent, _)| parent)
}

fn is_within(path: &str, folder: &str) -> bool {
    path.strip_prefix(folder).is_some_and(|rest| rest.is_empty() || rest.starts_with('/'))
}

pub fn require_changeable(path: &str) -> Result<()> {
    if path.is_empty() || is_within(path, FIXED) { Err(Fault::ReadOnly) } else { Ok(()) }
}

impl Files {
    pub fn new() -> Self {
        let mut files = Self { room: usize::MAX, ..Self::default() };
        for folder in ["/tmp", HOME] {
            files.provide(folder, None);
        }
        files.null = files.provide(NULL, Some(&[]));
        files
    }

    /// Adds what an isolate begins with, and the folders above it.
    pub fn provide(&mut self, path: &str, content: Option<&'static [u8]>) -> NodeId {
        if !path.is_empty() && !self.names.contains_key(parent(path)) {
            self.provide(parent(path), None);
        }
        self.used += NAME_COST + path.len();
        self.insert(path, content.map(Cow::Borrowed))
    }

    pub fn find(&self, path: &str) -> Result<NodeId> {
        self.names.get(path).copied().ok_or(Fault::Missing)
    }

    pub fn node(&mut self, id: NodeId) -> Result<&mut Node> {
        self.nodes.get_mut(&id).ok_or(Fault::BadHandle)
    }

    pub fn is_folder(&self, id: NodeId) -> bool {
        self.nodes.get(&id).is_some_and(|node| node.content.is_none())
    }

    pub fn content(&self, id: NodeId) -> Result<&[u8]> {
        self.nodes.get(&id).ok_or(Fault::BadHandle)?.content.as_deref().ok_or(Fault::IsFolder)
    }

    /// All that is below a folder, at any depth, by the path from there.
    pub fn below(&self, folder: &str) -> impl Iterator<Item = (&str, NodeId)> {
        // `0` is the character after `/`.
        let start = folder.len() + 1;
        self.names.range(format!("{folder}/")..format!("{folder}0")).map(move |(path, id)| (&path[start..], *id))
    }

    pub fn list(&self, folder: &str) -> Result<Vec<(String, NodeId)>> {
        self.require_folder(folder)?;
        Ok(self.below(folder).filter(|(name, _)| !name.contains('/')).map(|(name, id)| (name.into(), id)).collect())
    }

    pub fn create(&mut self, path: &str, is_folder: bool) -> Result<NodeId> {
        self.find(path).map_or(Ok(()), |_| Err(Fault::Exists))?;
        self.require_place(path)?;
        self.reserve(NAME_COST + path.len())?;
        Ok(self.insert(path, (!is_folder).then(Cow::default)))
    }

    pub fn create_folders(&mut self, path: &str) -> Result<()> {
        for end in path.match_indices('/').map(|(at, _)| at).chain([path.len()]) {
            self.find(&path[..end]).or_else(|_| self.create(&path[..end], true))?;
        }
        self.require_folder(path)
    }

    /// Makes the file if need be.
    pub fn put(&mut self, path: &str, bytes: &[u8], appends: bool) -> Result<()> {
        require_changeable(path)?;
        let id = self.find(path).or_else(|_| self.create(path, false))?;
        if !appends {
            self.resize(id, 0)?;
        }
        self.write(id, self.content(id)?.len(), bytes)
    }

    /// The same, with the folders above it.
    pub fn put_anywhere(&mut self, path: &str, bytes: &[u8]) -> Result<()> {
        self.create_folders(parent(path)).and_then(|()| self.put(path, bytes, false))
    }

    pub fn write(&mut self, id: NodeId, at: usize, bytes: &[u8]) -> Result<()> {
        let end = at.checked_add(bytes.len()).ok_or(Fault::NoSpace)?;
        self.resize(id, end.max(self.content(id)?.len()))?;
        let place = self.node(id)?.content.as_mut().and_then(|content| content.to_mut().get_mut(at..end));
        place.into_iter().for_each(|place| place.copy_from_slice(bytes));
        Ok(())
    }

    pub fn resize(&mut self, id: NodeId, size: usize) -> Result<()> {
        let before = self.content(id)?.len();
        if id == self.null {
            return Ok(());
        }
        self.reserve(size.saturating_sub(before))?;
        self.used -= before.saturating_sub(size);
        let node = self.node(id)?;
        let content = node.content.get_or_insert_default().to_mut();
        content.resize(size, 0);
        if size < before {
            content.shrink_to_fit();
        }
        node.modified = now();
        Ok(())
    }

    pub fn remove(&mut self, path: &str, is_folder: bool) -> Result<()> {
        let id = require_changeable(path).and_then(|()| self.find(path))?;
        match (is_folder, self.is_folder(id)) {
            (true, false) => return Err(Fault::NotFolder),
            (false, true) => return Err(Fault::IsFolder),
            _ if self.below(path).next().is_some() => return Err(Fault::NotEmpty),
            _ => self.names.remove(path),
        };
        self.used -= NAME_COST + path.len();
        self.release(id);
        Ok(())
    }

    pub fn rename(&mut self, from: &str, to: &str) -> Result<()> {
        let id = require_changeable(from).and_then(|()| self.require_place(to)).and_then(|()| self.find(from))?;
        if is_within(to, from) {
            return if to == from { Ok(()) } else { Err(Fault::Invalid) };
        }
        let moved: Vec<_> =
            self.below(from).map(|(rest, id)| (format!("/{rest}"), id)).chain([("".into(), id)]).collect();
        let growth = moved.len() * to.len();
        self.reserve(growth)?;
        if self.find(to).is_ok() {
            self.remove(to, self.is_folder(id)).inspect_err(|_| self.used -= growth)?;
        }
        self.used -= moved.len() * from.len();
        for (rest, id) in moved {
            self.names.remove(&format!("{from}{rest}"));
            self.names.insert(format!("{to}{rest}"), id);
        }
        Ok(())
    }

    pub fn hold(&mut self, id: NodeId) {
        self.nodes.entry(id).and_modify(|node| node.holders += 1);
    }

    pub fn release(&mut self, id: NodeId) {
        let Some(node) = self.nodes.get_mut(&id) else { return };
        node.holders -= 1;
        if node.holders == 0 {
            self.used -= self.nodes.remove(&id).and_then(|node| node.content).map_or(0, |content| content.len());
        }
    }

    fn insert(&mut self, path: &str, content: Option<Cow<'static, [u8]>>) -> NodeId {
        self.last = self.last.wrapping_add(1);
        self.names.insert(path.into(), self.last);
        self.nodes.insert(self.last, Node { content, modified: now(), holders: 1 });
        self.last
    }

    fn reserve(&mut self, bytes: usize) -> Result<()> {
        let fits = bytes == 0 || self.used.checked_add(bytes).is_some_and(|used| used <= self.room);
        self.was_full |= !fits;
        fits.then(|| self.used += bytes).ok_or(Fault::NoSpace)
    }

    fn require_folder(&self, path: &str) -> Result<()> {
        self.is_folder(self.find(path)?).then_some(()).ok_or(Fault::NotFolder)
    }

    fn require_place(&self, path: &str) -> Result<()> {
        if path.len() > MAX_PATH {
            return Err(Fault::TooLong);
        }
        require_changeable(path).and_then(|()| self.require_folder(parent(path)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_path_leads_above_the_root() {
        let cases = [("a/../../../../b", "/b"), ("/x//y/.", "/x/y"), ("~/a", "/home/user/a"), ("~a", "/home/user/~a")];
        for (path, whole) in cases {
            assert_eq!(resolve(HOME, path), whole);
        }
    }

    #[test]
    fn any_changes_keep_a_tree_and_an_exact_count_within_the_room() {
        let mut random = fastrand::Rng::with_seed(9);
        for _ in 0..200 {
            let mut files = Files::new();
            files.room = files.used + 4000;
            for _ in 0..100 {
                let [from, to] = [(); 2].map(|()| {
                    let parts =
                        (0..random.usize(..4)).map(|_| ["a", "bb", "a.", "..", "tmp", "usr"][random.usize(..6)]);
                    resolve("", &Vec::from_iter(parts).join("/"))
                });
                let _ = match random.u8(..5) {
                    0 => files.put(&from, &vec![1; random.usize(..900)], random.bool()),
                    1 => files.create_folders(&from),
                    2 => files.remove(&from, random.bool()),
                    3 => files.rename(&from, &to),
                    _ => files.put_anywhere(&from, b"x"),
                };
                let size =
                    |(path, id): (&String, &NodeId)| NAME_COST + path.len() + files.content(*id).map_or(0, <[u8]>::len);
                assert_eq!(files.used, files.names.iter().map(size).sum::<usize>());
                assert!(files.used <= files.room && files.find(FIXED).is_err());
                assert!(files.names.keys().all(|path| files.require_folder(parent(path)).is_ok()));
            }
        }
    }
}
