//! Single mount operations.

use std::ffi::CString;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::Path;

use rustix::fs::CWD;
use rustix::mount::{MountFlags, MoveMountFlags, OpenTreeFlags, mount, move_mount, open_tree};

use crate::error::{Context, check};

pub const READ_ONLY: u64 = libc::MOUNT_ATTR_RDONLY;
pub const INERT: u64 = libc::MOUNT_ATTR_RDONLY | libc::MOUNT_ATTR_NOSUID | libc::MOUNT_ATTR_NODEV;

/// A copy of the mount at `path` that is not yet attached anywhere.
pub fn detach(path: &Path, with_children: bool) -> io::Result<OwnedFd> {
    let mut flags = OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC;
    flags.set(OpenTreeFlags::AT_RECURSIVE, with_children);
    open_tree(CWD, path, flags).context(format_args!("bind {}", path.display()))
}

pub fn attach(mount: BorrowedFd, at: &Path) -> io::Result<()> {
    move_mount(mount, "", CWD, at, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)
        .context(format_args!("mount on {}", at.display()))
}

/// Adds attributes to a mount and those below it. Unlike a remount, this keeps the ones that it has.
pub fn restrict(mount: BorrowedFd, attributes: u64) -> io::Result<()> {
    set_attributes(mount, libc::mount_attr { attr_set: attributes, attr_clr: 0, propagation: 0, userns_fd: 0 })
        .context("restrict a mount")
}

/// Makes uid N on the disk appear as the namespace's uid N. The mount must be detached.
pub fn map_ids(mount: BorrowedFd, users: BorrowedFd) -> io::Result<()> {
    let (attr_set, userns_fd) = (libc::MOUNT_ATTR_IDMAP, users.as_raw_fd() as u64);
    set_attributes(mount, libc::mount_attr { attr_set, attr_clr: 0, propagation: 0, userns_fd })
}

fn set_attributes(mount: BorrowedFd, attributes: libc::mount_attr) -> io::Result<()> {
    let (flags, size) = (libc::AT_EMPTY_PATH | libc::AT_RECURSIVE, size_of_val(&attributes));
    // SAFETY: the path is a C string, and `attributes` is valid for `size` bytes during the call.
    check(unsafe { libc::syscall(libc::SYS_mount_setattr, mount.as_raw_fd(), c"".as_ptr(), flags, &attributes, size) })
        .map(drop)
}

pub fn bind(from: &Path, to: &Path, attributes: u64) -> io::Result<()> {
    let mount = detach(from, true)?;
    restrict(mount.as_fd(), attributes)?;
    attach(mount.as_fd(), to)
}

pub fn filesystem(kind: &str, at: &Path, flags: MountFlags, options: &str) -> io::Result<()> {
    let options = CString::new(options)?;
    mount(kind, at, kind, flags, options.as_c_str()).context(format_args!("mount {kind} on {}", at.display()))
}

/// Whether `path` is on a kind of filesystem that may have id-mapped mounts. Overlay, FUSE and network ones do not.
pub fn supports_id_mapping(path: &Path) -> io::Result<bool> {
    let kind = rustix::fs::statfs(path)?.f_type;
    Ok(![libc::OVERLAYFS_SUPER_MAGIC, libc::FUSE_SUPER_MAGIC, libc::NFS_SUPER_MAGIC].contains(&kind))
}
