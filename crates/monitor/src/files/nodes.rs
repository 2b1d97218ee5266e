//! What the guest's numbers stand for. A node is a name in a folder, so all of them can be saved, and found again on a
//! copy of the disk. No look-up follows a symlink or leaves the root.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::Path;
use std::sync::Arc;

use rustix::fs::{FileType, Mode, OFlags, ResolveFlags};
use rustix::io::{Errno, Result};
use serde::{Deserialize, Serialize};

const ROOT: u64 = 1;
const SAVED: &str = "nodes.json";
/// On the sandbox's disk, where the guest's /dev covers it.
const NAMELESS: &str = "dev/nameless";
const MAX_PATH: usize = 4096;
const MAX_OPEN: usize = 256;

pub type Place = (u64, Vec<u8>);

#[derive(Clone, Serialize, Deserialize)]
struct Node {
    /// Nothing once its name is removed.
    place: Option<Place>,
    lookups: u64,
}

pub struct Nodes {
    root: OwnedFd,
    nodes: HashMap<u64, Node>,
    named: HashMap<Place, u64>,
    last: u64,
    /// What keeps those without a name from going.
    nameless: HashMap<u64, OwnedFd>,
    /// With whether each can be written.
    open: HashMap<u64, (Arc<File>, bool)>,
}

/// For the calls that do not take a descriptor which only names its file.
pub fn path_of(fd: impl AsFd) -> String {
    format!("/proc/self/fd/{}", fd.as_fd().as_raw_fd())
}

impl Nodes {
    pub fn new(root: &Path, memory: Option<&Path>) -> io::Result<Self> {
        let saved = memory.map(|it| fs::read(it.join(SAVED))).transpose()?;
        let (last, nodes): (_, HashMap<u64, Node>) =
            saved.map_or(Ok((ROOT, HashMap::new())), |it| serde_json::from_slice(&it))?;
        let named = nodes.iter().filter_map(|(id, it)| Some((it.place.clone()?, *id))).collect();
        let mut all =
            Self { root: File::open(root)?.into(), nodes, named, last, nameless: HashMap::new(), open: HashMap::new() };
        let found = all.nodes.keys().filter(|id| all.nodes[id].place.is_none());
        all.nameless = found
            .filter_map(|id| Some((*id, all.at(format!("{NAMELESS}/{id}").as_bytes(), OFlags::PATH).ok()?)))
            .collect();
        let _ = fs::remove_dir_all(root.join(NAMELESS));
        Ok(all)
    }

    /// A file that is open and has no name is copied to one, for the next jail to find.
    pub fn save(&self, memory: &Path) -> io::Result<()> {
        let folder = Path::new(&path_of(&self.root)).join(NAMELESS);
        let _ = fs::remove_dir_all(&folder);
        for (id, fd) in self.nameless.iter().filter(|(_, fd)| is_file(fd)) {
            let (stat, copy) = (rustix::fs::fstat(fd)?, folder.join(id.to_string()));
            fs::create_dir_all(&folder).and_then(|()| fs::copy(path_of(fd), &copy))?;
            std::os::unix::fs::chown(copy, Some(stat.st_uid), Some(stat.st_gid))?;
        }
        fs::write(memory.join(SAVED), serde_json::to_vec(&(self.last, &self.nodes))?)
    }

    /// From the root, with no `/` before it.
    pub fn path(&self, mut id: u64) -> Result<Vec<u8>> {
        let mut path = Vec::new();
        while id != ROOT {
            let (parent, name) = self.nodes.get(&id).and_then(|it| it.place.as_ref()).ok_or(Errno::NOENT)?;
            (id, path) = (*parent, if path.is_empty() { name.clone() } else { [name, &b"/"[..], &path].concat() });
            if path.len() > MAX_PATH {
                return Err(Errno::NAMETOOLONG);
            }
        }
        Ok(if path.is_empty() { b".".into() } else { path })
    }

    fn at(&self, path: &[u8], flags: OFlags) -> Result<OwnedFd> {
        let (flags, how) =
            (flags | OFlags::NOFOLLOW | OFlags::CLOEXEC, ResolveFlags::BENEATH | ResolveFlags::NO_SYMLINKS);
        rustix::fs::openat2(&self.root, path, flags, Mode::empty(), how)
    }

    /// A descriptor that only names it.
    pub fn find(&self, id: u64) -> Result<OwnedFd> {
        match self.nameless.get(&id) {
            Some(fd) => rustix::io::fcntl_dupfd_cloexec(fd, 0),
            None => self.at(&self.path(id)?, OFlags::PATH),
        }
    }

    pub fn file(&mut self, id: u64, to_write: bool) -> Result<Arc<File>> {
        if let Some((file, _)) = self.open.get(&id).filter(|(_, is_writable)| *is_writable >= to_write) {
            return Ok(file.clone());
        } else if self.open.len() >= MAX_OPEN {
            self.open.clear();
        }
        let (found, flags) = (
            Some(self.find(id)?).filter(|it| is_file(it)).ok_or(Errno::INVAL)?,
            if to_write { OFlags::RDWR } else { OFlags::RDONLY },
        );
        let file = Arc::new(File::from(rustix::fs::open(path_of(&found), flags | OFlags::CLOEXEC, Mode::empty())?));
        self.open.insert(id, (file.clone(), to_write));
        Ok(file)
    }

    /// For one whose name someone else may have given to another file.
    pub fn close(&mut self, id: u64) {
        self.open.remove(&id);
    }

    /// The guest now knows it once more.
    pub fn remember(&mut self, place: Place) -> u64 {
        let id = *self.named.entry(place.clone()).or_insert(self.last + 1);
        self.last = self.last.max(id);
        self.nodes.entry(id).or_insert(Node { place: Some(place), lookups: 0 }).lookups += 1;
        id
    }

    pub fn forget(&mut self, id: u64, lookups: u64) {
        let Some(node) = self.nodes.get_mut(&id) else { return };
        node.lookups = node.lookups.saturating_sub(lookups);
        if node.lookups == 0 {
            self.nodes.remove(&id).and_then(|it| self.named.remove(&it.place?));
            drop((self.nameless.remove(&id), self.open.remove(&id)));
        }
    }

    /// Does what takes this name away, and keeps its node usable.
    pub fn unname(&mut self, place: &Place, remove: impl FnOnce() -> Result<()>) -> Result<()> {
        let held = self.named.get(place).map(|id| (*id, self.find(*id)));
        remove()?;
        if let Some((id, fd)) = held {
            self.named.remove(place);
            self.nodes.entry(id).and_modify(|it| it.place = None);
            self.nameless.extend(fd.map(|fd| (id, fd)));
        }
        Ok(())
    }

    /// What is at either place is now at the other.
    pub fn swap(&mut self, one: Place, other: Place) {
        for (id, place) in [(self.named.remove(&one), other.clone()), (self.named.remove(&other), one)] {
            if let Some((id, node)) = id.and_then(|id| Some((id, self.nodes.get_mut(&id)?))) {
                node.place = Some(place.clone());
                self.named.insert(place, id);
            }
        }
    }
}

fn is_file(fd: impl AsFd) -> bool {
    rustix::fs::fstat(fd).is_ok_and(|it| FileType::from_raw_mode(it.st_mode).is_file())
}
