//! FUSE's messages, as `linux/fuse.h` has them in version 7.33.

use rustix::fs::{Stat, StatVfs};
use rustix::io::{Errno, Result};

pub const MAX_IO: u32 = 128 * 1024;

pub const LOOKUP: u32 = 1;
pub const FORGET: u32 = 2;
pub const GETATTR: u32 = 3;
pub const SETATTR: u32 = 4;
pub const READLINK: u32 = 5;
pub const SYMLINK: u32 = 6;
pub const MKNOD: u32 = 8;
pub const MKDIR: u32 = 9;
pub const UNLINK: u32 = 10;
pub const RMDIR: u32 = 11;
pub const RENAME: u32 = 12;
pub const LINK: u32 = 13;
pub const READ: u32 = 15;
pub const WRITE: u32 = 16;
pub const STATFS: u32 = 17;
pub const FSYNC: u32 = 20;
pub const SETXATTR: u32 = 21;
pub const GETXATTR: u32 = 22;
pub const LISTXATTR: u32 = 23;
pub const REMOVEXATTR: u32 = 24;
pub const INIT: u32 = 26;
pub const READDIR: u32 = 28;
pub const FSYNCDIR: u32 = 30;
pub const BATCH_FORGET: u32 = 42;
pub const FALLOCATE: u32 = 43;
pub const RENAME2: u32 = 45;

/// Asynchronous reads, big writes, dropping cached data when a file's time changes, cached symlinks, and leaving it to
/// the server to clear setuid bits.
const FEATURES: u32 = 1 | 1 << 5 | 1 << 12 | 1 << 23 | 1 << 28;

pub struct Request<'a> {
    pub opcode: u32,
    pub unique: u64,
    pub node: u64,
    pub uid: u32,
    pub gid: u32,
    rest: &'a [u8],
}

impl<'a> Request<'a> {
    pub fn parse(rest: &'a [u8]) -> Result<Self> {
        let mut it = Self { opcode: 0, unique: 0, node: 0, uid: 0, gid: 0, rest };
        [_, it.opcode] = it.words()?;
        [it.unique, it.node] = it.longs()?;
        [it.uid, it.gid, _, _] = it.words()?;
        Ok(it)
    }

    fn take<const SIZE: usize, const N: usize>(&mut self) -> Result<[[u8; SIZE]; N]> {
        self.bytes(SIZE * N)?.as_chunks().0.try_into().map_err(|_| Errno::INVAL)
    }

    pub fn words<const N: usize>(&mut self) -> Result<[u32; N]> {
        Ok(self.take()?.map(u32::from_ne_bytes))
    }

    pub fn longs<const N: usize>(&mut self) -> Result<[u64; N]> {
        Ok(self.take()?.map(u64::from_ne_bytes))
    }

    pub fn bytes(&mut self, count: usize) -> Result<&'a [u8]> {
        self.rest.split_off(..count).ok_or(Errno::INVAL)
    }

    pub fn text(&mut self) -> Result<&'a [u8]> {
        let length = self.rest.iter().position(|byte| *byte == 0).ok_or(Errno::INVAL)?;
        Ok(&self.bytes(length + 1)?[..length])
    }

    /// One that leads nowhere but into its folder.
    pub fn name(&mut self) -> Result<&'a [u8]> {
        Some(self.text()?)
            .filter(|name| !matches!(*name, b"" | b"." | b"..") && !name.contains(&b'/'))
            .ok_or(Errno::INVAL)
    }

    pub fn reply(&self, result: Result<Vec<u8>>) -> Vec<u8> {
        let (error, body) = result.map_or_else(|error| (-error.raw_os_error(), Vec::new()), |body| (0, body));
        [words(&[16 + body.len() as u32, error as u32]), longs(&[self.unique]), body].concat()
    }
}

pub fn words(numbers: &[u32]) -> Vec<u8> {
    numbers.iter().flat_map(|it| it.to_ne_bytes()).collect()
}

fn longs(numbers: &[u64]) -> Vec<u8> {
    numbers.iter().flat_map(|it| it.to_ne_bytes()).collect()
}

pub fn greeting() -> Vec<u8> {
    let (background_and_congestion, time_granularity) = (16 | 12 << 16, 1);
    [words(&[7, 33, MAX_IO, FEATURES, background_and_congestion, MAX_IO, time_granularity]), vec![0; 36]].concat()
}

/// The guest sees one device, so the host's goes into the inode's number.
fn attributes(it: &Stat) -> Vec<u8> {
    let [nanos, times] = [
        [it.st_atime_nsec, it.st_mtime_nsec, it.st_ctime_nsec].map(|it| it as i64),
        [it.st_atime, it.st_mtime, it.st_ctime],
    ];
    let sizes = longs(&[it.st_ino ^ it.st_dev << 40, it.st_size as u64, it.st_blocks as u64]);
    let rest = words(&[it.st_mode, it.st_nlink as u32, it.st_uid, it.st_gid, it.st_rdev as u32, MAX_IO, 0]);
    [sizes, longs(&times.map(|it| it as u64)), words(&nanos.map(|it| it as u32)), rest].concat()
}

/// Each name of a file is a node of its own, so what is known of one with several is not kept.
fn unless_linked(stat: &Stat, seconds: u64) -> u64 {
    if stat.st_nlink > 1 && stat.st_mode & libc::S_IFMT != libc::S_IFDIR { 0 } else { seconds }
}

pub fn status(stat: &Stat, seconds: u64) -> Vec<u8> {
    [longs(&[unless_linked(stat, seconds), 0]), attributes(stat)].concat()
}

/// Without a node, it says that there is no such name.
pub fn entry(found: Option<(u64, &Stat)>, seconds: u64) -> Vec<u8> {
    match found {
        Some((node, stat)) => [longs(&[node, 0, seconds, unless_linked(stat, seconds), 0]), attributes(stat)].concat(),
        None => [longs(&[0, 0, seconds, 0, 0]), vec![0; 88]].concat(),
    }
}

pub fn listed(inode: u64, next: u64, mode: u32, name: &[u8]) -> Vec<u8> {
    let padding = vec![0; name.len().next_multiple_of(8) - name.len()];
    [longs(&[inode, next]), words(&[name.len() as u32, mode >> 12]), name.into(), padding].concat()
}

pub fn space(it: &StatVfs) -> Vec<u8> {
    let sizes = words(&[it.f_bsize as u32, it.f_namemax as u32, it.f_frsize as u32]);
    [longs(&[it.f_blocks, it.f_bfree, it.f_bavail, it.f_files, it.f_ffree]), sizes, vec![0; 28]].concat()
}
