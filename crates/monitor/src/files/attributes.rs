//! Changes a file's owner, mode, size, times and extended attributes.

use std::os::fd::{AsFd, OwnedFd};

use rustix::fs::{AtFlags, CWD, FileType, Gid, Mode, Timespec, Timestamps, UTIME_NOW, UTIME_OMIT, Uid, XattrFlags};
use rustix::io::{Errno, Result};

use super::abi::{self, Request};
use super::nodes::{Nodes, path_of};

const MODE: u32 = 1;
const UID: u32 = 1 << 1;
const GID: u32 = 1 << 2;
const SIZE: u32 = 1 << 3;
/// Each to the time given, and to now.
const TIMES: [(u32, u32); 2] = [(1 << 4, 1 << 7), (1 << 5, 1 << 8)];
const DROP_PRIVILEGE: u32 = 1 << 11;
const MAX_EXTENDED: u32 = 64 * 1024;

/// A path to a symlink's descriptor leads to the symlink, and no further.
fn set_mode(fd: impl AsFd, mode: u32) -> Result<()> {
    rustix::fs::chmod(path_of(&fd), Mode::from_raw_mode(mode & 0o7777))
}

pub fn set_owner(fd: &OwnedFd, uid: Option<u32>, gid: Option<u32>) -> Result<()> {
    let [uid, gid] = [uid, gid].map(|id| id.filter(|id| *id != u32::MAX));
    rustix::fs::chownat(fd, "", uid.map(Uid::from_raw), gid.map(Gid::from_raw), AtFlags::EMPTY_PATH)
}

/// The server is root, so this is not done for it when it makes a file for a user.
pub fn give(fd: &OwnedFd, folder: &OwnedFd, request: &Request, mode: u32) -> Result<()> {
    let inherits_group = rustix::fs::fstat(folder)?.st_mode & libc::S_ISGID != 0;
    set_owner(fd, Some(request.uid), Some(request.gid).filter(|_| !inherits_group))?;
    if mode & (libc::S_ISUID | libc::S_ISGID) != 0 && FileType::from_raw_mode(mode).is_file() {
        set_mode(fd, mode)
    } else {
        Ok(())
    }
}

/// Nor this, when it writes for one.
pub fn drop_privilege(fd: impl AsFd) -> Result<()> {
    let mode = rustix::fs::fstat(&fd)?.st_mode;
    let dropped = libc::S_ISUID | if mode & libc::S_IXGRP != 0 { libc::S_ISGID } else { 0 };
    if mode & dropped != 0 && FileType::from_raw_mode(mode).is_file() { set_mode(fd, mode & !dropped) } else { Ok(()) }
}

pub fn change(nodes: &mut Nodes, request: &mut Request) -> Result<()> {
    let ([valid, _], [_, size, _, accessed, modified, _]) = (request.words()?, request.longs()?);
    let ([accessed_ns, modified_ns, _, mode, _, uid, gid], fd) = (request.words()?, nodes.find(request.node)?);
    let has = |flags: u32| valid & flags != 0;
    if has(UID | GID) {
        set_owner(&fd, has(UID).then_some(uid), has(GID).then_some(gid))?;
    }
    if has(MODE) {
        set_mode(&fd, mode)?;
    }
    if has(SIZE) {
        rustix::fs::ftruncate(nodes.file(request.node, true)?, size)?;
    }
    if has(DROP_PRIVILEGE) {
        drop_privilege(&fd)?;
    }
    let time = |(given, now), seconds: u64, nanos: u32| Timespec {
        tv_sec: seconds as i64,
        tv_nsec: if has(now) {
            UTIME_NOW
        } else if has(given) {
            nanos.into()
        } else {
            UTIME_OMIT
        },
    };
    let times = Timestamps {
        last_access: time(TIMES[0], accessed, accessed_ns),
        last_modification: time(TIMES[1], modified, modified_ns),
    };
    rustix::fs::utimensat(CWD, path_of(&fd), &times, AtFlags::empty())
}

pub fn extended(fd: &OwnedFd, request: &mut Request) -> Result<Vec<u8>> {
    let path = path_of(fd);
    if request.opcode == abi::REMOVEXATTR {
        return rustix::fs::removexattr(path, request.text()?).map(|()| Vec::new());
    }
    let [size, flags] = request.words()?;
    let mut value = vec![0; size.min(MAX_EXTENDED) as usize];
    let length = match request.opcode {
        abi::GETXATTR => rustix::fs::getxattr(path, request.text()?, &mut value[..])?,
        abi::LISTXATTR => rustix::fs::listxattr(path, &mut value[..])?,
        _ => {
            let (name, flags) = (request.text()?, XattrFlags::from_bits(flags).ok_or(Errno::INVAL)?);
            return rustix::fs::setxattr(path, name, request.bytes(size as usize)?, flags).map(|()| Vec::new());
        }
    };
    value.truncate(length);
    Ok(if size == 0 { abi::words(&[length as u32, 0]) } else { value })
}
