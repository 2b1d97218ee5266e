//! Removes a folder whose depth a sandbox chose.

use std::ffi::{CStr, CString};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::path::Path;

use rustix::fs::{AtFlags, CWD, Dir, Mode, OFlags, openat, renameat, unlinkat};
use rustix::io::Errno;

/// Deeper folders are moved to the top and removed from there, so neither the stack nor descriptors run out.
const MAX_DEPTH: usize = 32;

/// Removes `path` and all below it, following no symlink. A missing path is no error.
pub fn remove_tree(path: &Path) -> io::Result<()> {
    let top = match open_folder(CWD, path) {
        Err(Errno::NOENT) => return Ok(()),
        other => other?,
    };
    let mut moved = 0;
    loop {
        let before = moved;
        empty(top.as_fd(), top.as_fd(), 0, &mut moved)?;
        if moved == before {
            return std::fs::remove_dir(path);
        }
    }
}

fn open_folder(parent: BorrowedFd, name: impl rustix::path::Arg) -> rustix::io::Result<OwnedFd> {
    openat(parent, name, OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC, Mode::empty())
}

fn empty(top: BorrowedFd, folder: BorrowedFd, depth: usize, moved: &mut u64) -> rustix::io::Result<()> {
    let mut folders: Vec<CString> = Vec::new();
    for entry in Dir::read_from(folder)? {
        let entry = entry?;
        let name = entry.file_name();
        if name != c"." && name != c".." {
            match unlinkat(folder, name, AtFlags::empty()) {
                Err(Errno::ISDIR) => folders.push(name.into()),
                other => other?,
            }
        }
    }
    for name in &folders {
        if depth < MAX_DEPTH {
            empty(top, open_folder(folder, name)?.as_fd(), depth + 1, moved)?;
            unlinkat(folder, name, AtFlags::REMOVEDIR)?;
        } else {
            move_to_top(top, folder, name, moved)?;
        }
    }
    Ok(())
}

fn move_to_top(top: BorrowedFd, folder: BorrowedFd, name: &CStr, moved: &mut u64) -> rustix::io::Result<()> {
    loop {
        *moved += 1;
        match renameat(folder, name, top, format!("deep-{moved}")) {
            Err(Errno::NOTEMPTY | Errno::EXIST | Errno::NOTDIR) => {}
            other => return other,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn removes_any_depth_and_follows_no_link() {
        let (scratch, outside) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
        std::fs::write(outside.path().join("keep"), "").unwrap();
        let mut folder = open_folder(CWD, scratch.path()).unwrap();
        for _ in 0..3000 {
            rustix::fs::mkdirat(&folder, "d", Mode::RWXU).unwrap();
            rustix::fs::symlinkat(outside.path(), &folder, "link").unwrap();
            folder = open_folder(folder.as_fd(), "d").unwrap();
        }
        remove_tree(scratch.path()).unwrap();
        assert!(!scratch.path().exists() && outside.path().join("keep").exists());
    }
}
