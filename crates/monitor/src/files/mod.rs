//! Serves the sandbox's root to a virtual machine, by FUSE.
//!
//! So the guest never sees the disk as a device, and the host goes on reading it as a container's. The guest's kernel
//! checks permissions. It is told not to announce opens, so nodes are all the state that there is.

mod abi;
mod attributes;
mod nodes;

use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use abi::Request;
use nodes::Nodes;
use rustix::fs::{AtFlags, CWD, Dir, FallocateFlags, FileType, Mode, OFlags, RenameFlags};
use rustix::io::{Errno, Result};

/// How long the guest may keep what it has learnt of files that nobody else changes.
const KEPT_S: u64 = 24 * 3600;
/// Among a write's flags.
const DROPS_PRIVILEGE: u32 = 1 << 2;

/// Each entry with its offset, in that order.
type Listing = Vec<(u64, Vec<u8>)>;

pub struct Files {
    nodes: Nodes,
    volumes: Vec<PathBuf>,
    /// Of the folder that was read last.
    listing: Option<(u64, Listing)>,
}

impl Files {
    pub fn open(root: &Path, volumes: Vec<PathBuf>, memory: Option<&Path>) -> io::Result<Self> {
        Ok(Self { nodes: Nodes::new(root, memory)?, volumes, listing: None })
    }

    pub fn save(&self, memory: &Path) -> io::Result<()> {
        self.nodes.save(memory)
    }

    /// Some requests have no reply.
    pub fn serve(&mut self, request: &[u8]) -> Option<Vec<u8>> {
        let mut request = Request::parse(request).ok()?;
        match request.opcode {
            abi::FORGET => self.nodes.forget(request.node, request.longs::<1>().ok()?[0]),
            abi::BATCH_FORGET => {
                request.words::<2>().ok()?;
                std::iter::from_fn(|| request.longs().ok())
                    .for_each(|[node, lookups]| self.nodes.forget(node, lookups));
            }
            _ => {
                let result = self.answer(&mut request);
                return Some(request.reply(result));
            }
        }
        None
    }

    fn answer(&mut self, request: &mut Request) -> Result<Vec<u8>> {
        let (node, nothing) = (request.node, |()| Vec::new());
        match request.opcode {
            abi::INIT => Ok(abi::greeting()),
            abi::LOOKUP => match self.look_up(node, &self.nodes.find(node)?, request.name()?) {
                Err(Errno::NOENT) => Ok(abi::entry(None, self.kept_s(node))),
                found => found,
            },
            abi::GETATTR => self.status(node),
            abi::SETATTR => attributes::change(&mut self.nodes, request).and_then(|()| self.status(node)),
            abi::READLINK => Ok(rustix::fs::readlinkat(self.nodes.find(node)?, "", [])?.into_bytes()),
            abi::SYMLINK | abi::MKNOD | abi::MKDIR | abi::LINK => self.make(request),
            abi::UNLINK | abi::RMDIR => {
                let (folder, name) = (self.nodes.find(node)?, request.name()?);
                let flags = if request.opcode == abi::RMDIR { AtFlags::REMOVEDIR } else { AtFlags::empty() };
                self.nodes.unname(&(node, name.into()), || rustix::fs::unlinkat(folder, name, flags)).map(nothing)
            }
            abi::RENAME | abi::RENAME2 => self.rename(request).map(nothing),
            abi::READ => {
                let ([_, offset], [size]) = (request.longs()?, request.words()?);
                let mut data = vec![0; size.min(abi::MAX_IO) as usize];
                let length = rustix::io::pread(self.nodes.file(node, false)?, &mut data[..], offset)?;
                data.truncate(length);
                Ok(data)
            }
            abi::WRITE => {
                let ([_, offset], [size, flags, ..]) = (request.longs()?, request.words::<6>()?);
                let file = self.nodes.file(node, true)?;
                (flags & DROPS_PRIVILEGE != 0).then(|| attributes::drop_privilege(&file)).transpose()?;
                Ok(abi::words(&[rustix::io::pwrite(file, request.bytes(size as usize)?, offset)? as u32, 0]))
            }
            abi::FALLOCATE => {
                let ([_, offset, length], [mode]) = (request.longs()?, request.words()?);
                rustix::fs::fallocate(
                    self.nodes.file(node, true)?,
                    FallocateFlags::from_bits_retain(mode),
                    offset,
                    length,
                )
                .map(nothing)
            }
            abi::FSYNC => rustix::fs::fsync(self.nodes.file(node, false)?).map(nothing),
            abi::FSYNCDIR => rustix::fs::fsync(self.folder(node)?).map(nothing),
            abi::STATFS => Ok(abi::space(&rustix::fs::fstatvfs(self.nodes.find(node)?)?)),
            abi::SETXATTR | abi::GETXATTR | abi::LISTXATTR | abi::REMOVEXATTR => {
                attributes::extended(&self.nodes.find(node)?, request)
            }
            abi::READDIR => self.list(request),
            _ => Err(Errno::NOSYS),
        }
    }

    fn kept_s(&self, node: u64) -> u64 {
        let is_shared = |path: Vec<u8>| {
            let path = Path::new("/").join(std::ffi::OsStr::from_bytes(&path));
            self.volumes.iter().any(|volume| path.starts_with(volume))
        };
        if !self.volumes.is_empty() && self.nodes.path(node).is_ok_and(is_shared) { 0 } else { KEPT_S }
    }

    fn status(&self, node: u64) -> Result<Vec<u8>> {
        Ok(abi::status(&rustix::fs::fstat(self.nodes.find(node)?)?, self.kept_s(node)))
    }

    fn look_up(&mut self, parent: u64, folder: &OwnedFd, name: &[u8]) -> Result<Vec<u8>> {
        let stat = rustix::fs::statat(folder, name, AtFlags::SYMLINK_NOFOLLOW)?;
        let node = self.nodes.remember((parent, name.into()));
        self.nodes.close(node);
        Ok(abi::entry(Some((node, &stat)), self.kept_s(node)))
    }

    fn make(&mut self, request: &mut Request) -> Result<Vec<u8>> {
        let folder = self.nodes.find(request.node)?;
        let (mode, name) = match request.opcode {
            abi::LINK => {
                let (old, name) = (self.nodes.find(request.longs::<1>()?[0])?, request.name()?);
                rustix::fs::linkat(CWD, nodes::path_of(&old), &folder, name, AtFlags::SYMLINK_FOLLOW)?;
                return self.look_up(request.node, &folder, name);
            }
            abi::SYMLINK => {
                let name = request.name()?;
                rustix::fs::symlinkat(request.text()?, &folder, name).map(|()| (0, name))?
            }
            abi::MKDIR => {
                let ([mode, _], name) = (request.words()?, request.name()?);
                rustix::fs::mkdirat(&folder, name, Mode::from_raw_mode(mode)).map(|()| (0, name))?
            }
            _ => {
                let ([mode, device, _, _], name) = (request.words()?, request.name()?);
                let kind =
                    Some(FileType::from_raw_mode(mode)).filter(|it| *it != FileType::Unknown).ok_or(Errno::INVAL)?;
                rustix::fs::mknodat(&folder, name, kind, Mode::from_raw_mode(mode), device.into())
                    .map(|()| (mode, name))?
            }
        };
        let made = rustix::fs::openat(&folder, name, OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())?;
        attributes::give(&made, &folder, request, mode).and_then(|()| self.look_up(request.node, &folder, name))
    }

    fn rename(&mut self, request: &mut Request) -> Result<()> {
        let [parent] = request.longs()?;
        let flags =
            RenameFlags::from_bits_retain(if request.opcode == abi::RENAME2 { request.words::<2>()?[0] } else { 0 });
        let (from, to) = ((request.node, request.name()?.to_vec()), (parent, request.name()?.to_vec()));
        let folders = (self.nodes.find(from.0)?, self.nodes.find(to.0)?);
        let rename = || rustix::fs::renameat_with(folders.0, &from.1[..], folders.1, &to.1[..], flags);
        if flags.contains(RenameFlags::EXCHANGE) { rename() } else { self.nodes.unname(&to, rename) }?;
        self.nodes.swap(from, to);
        Ok(())
    }

    fn folder(&self, node: u64) -> Result<OwnedFd> {
        rustix::fs::openat(self.nodes.find(node)?, ".", OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())
    }

    /// An entry's offset is a hash of its name, so a reader's place holds while the folder changes.
    fn list(&mut self, request: &mut Request) -> Result<Vec<u8>> {
        let ([_, offset], [size]) = (request.longs()?, request.words()?);
        let listing = match self.listing.take().filter(|(node, _)| *node == request.node && offset > 0) {
            Some((_, listing)) => listing,
            None => {
                let describe = |entry: rustix::fs::DirEntry| {
                    let (name, mut hasher) = (entry.file_name().to_bytes(), DefaultHasher::new());
                    name.hash(&mut hasher);
                    let (offset, kind) =
                        (hasher.finish() >> 1 | 1, Some(entry.file_type()).filter(|it| *it != FileType::Unknown));
                    (offset, abi::listed(entry.ino(), offset, kind.map_or(0, FileType::as_raw_mode), name))
                };
                let mut listing =
                    Dir::new(self.folder(request.node)?)?.map(|it| it.map(describe)).collect::<Result<Listing>>()?;
                listing.sort();
                listing
            }
        };
        let (mut room, first) = (size.min(abi::MAX_IO) as usize, listing.partition_point(|(it, _)| *it <= offset));
        let fitting = listing[first..]
            .iter()
            .take_while(|(_, entry)| room.checked_sub(entry.len()).map(|left| room = left).is_some());
        let reply = fitting.flat_map(|(_, entry)| entry).copied().collect();
        self.listing = Some((request.node, listing));
        Ok(reply)
    }
}

#[cfg(test)]
mod tests {
    use std::fs;
    use std::os::unix::fs::{MetadataExt, symlink};

    use super::*;

    #[test]
    fn no_request_panics_or_reaches_outside_the_root() {
        let (dir, mut random) = (tempfile::tempdir().unwrap(), fastrand::Rng::with_seed(9));
        let [root, outside] = ["root", "outside"].map(|name| dir.path().join(name));
        fs::create_dir_all(root.join("a"))
            .and(fs::create_dir(&outside))
            .and(fs::write(outside.join("a"), "telltale"))
            .unwrap();
        symlink(&outside, root.join("out")).and(symlink(outside.join("a"), root.join("b"))).unwrap();
        let picture = || {
            [dir.path(), &outside, &outside.join("a")]
                .map(|it| fs::metadata(it).map(|it| (it.ctime(), it.ctime_nsec())).unwrap())
        };
        let (before, mut files, mut answered) = (picture(), Files::open(&root, Vec::new(), None).unwrap(), 0);
        let names: [&[u8]; 7] = [b"a\0", b"b\0", b"out\0", b"..\0", b"out/a\0", b"../outside\0", b"\0"];
        for round in 0..30_000 {
            let opcode = if round < 200 || random.u8(..4) == 0 { abi::LOOKUP } else { random.u32(3..46) };
            let mut request = abi::words(&[0, opcode, 0, 0, random.u32(1..8), 0, u32::MAX, u32::MAX, 0, 0]);
            let words = [0, 1, 2, 4, 8, 48, 0o100_777].map(|it| it * u32::from(opcode != abi::SETATTR || it != 1));
            (0..*random.choice(&[0, 0, 2, 4, 10, 22]).unwrap())
                .for_each(|_| request.extend(abi::words(&[words[random.usize(..7) * random.usize(..2)]])));
            (0..2).for_each(|_| request.extend(names[random.usize(..names.len())]));
            let reply = files.serve(&request).unwrap_or_default();
            answered += usize::from(reply.get(4..8) == Some(&[0; 4]));
            assert!(!reply.windows(8).any(|it| it == b"telltale"));
        }
        assert!(picture() == before && answered > 1000, "{answered}");
    }
}
