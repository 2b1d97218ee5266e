//! Hands out uid ranges that no other sandbox on the host has, whichever server owns it.

use std::collections::HashSet;
use std::fs::{DirBuilder, File};
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::DirBuilderExt;
use std::sync::Arc;

use parking_lot::Mutex;

use super::IDS;
use crate::error::{Context, check};

/// Far above what `useradd` gives as subordinate ids, and below 2^31, which some programs read as negative.
const FIRST: u32 = 0x5000_0000;
const COUNT: u32 = (0x7ffe_0000 - FIRST) / IDS;

/// Each range in use is a lock on one byte of a host-wide file.
#[derive(Debug)]
pub struct Ranges {
    locks: File,
    held: Mutex<HashSet<u32>>,
}

/// Free again when dropped.
#[derive(Debug)]
pub struct Range {
    ranges: Arc<Ranges>,
    base: u32,
}

impl Ranges {
    pub fn open() -> io::Result<Arc<Self>> {
        let open = || {
            DirBuilder::new().recursive(true).mode(0o700).create("/run/stockade")?;
            File::options().create(true).append(true).open("/run/stockade/uids.lock")
        };
        Ok(Arc::new(Self { locks: open().context("open /run/stockade/uids.lock")?, held: Mutex::default() }))
    }

    /// Starts at a random place, since sandboxes whose server is down hold no lock.
    pub fn allocate(self: &Arc<Self>) -> io::Result<Range> {
        let start = getrandom::u32().map_err(io::Error::other)? % COUNT;
        for step in 0..COUNT {
            if let Some(range) = self.claim(FIRST + (start + step) % COUNT * IDS)? {
                return Ok(range);
            }
        }
        Err(io::Error::other(format!("all {COUNT} uid ranges are in use")))
    }

    /// Takes the range at `base`, if it is free.
    pub fn claim(self: &Arc<Self>, base: u32) -> io::Result<Option<Range>> {
        let mut held = self.held.lock();
        if held.contains(&base) {
            return Ok(None);
        }
        match self.set_lock(base, libc::F_WRLCK) {
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => return Ok(None),
            result => result?,
        }
        held.insert(base);
        Ok(Some(Range { ranges: self.clone(), base }))
    }

    fn set_lock(&self, base: u32, kind: libc::c_int) -> io::Result<()> {
        let lock = libc::flock { l_type: kind as _, l_whence: 0, l_start: (base / IDS).into(), l_len: 1, l_pid: 0 };
        // SAFETY: this command reads one `flock` through the pointer, which is valid for the call.
        check(unsafe { libc::fcntl(self.locks.as_raw_fd(), libc::F_OFD_SETLK, &lock) }).map(drop)
    }
}

impl Range {
    pub fn base(&self) -> u32 {
        self.base
    }
}

impl Drop for Range {
    fn drop(&mut self) {
        let mut held = self.ranges.held.lock();
        let _ = self.ranges.set_lock(self.base, libc::F_UNLCK);
        held.remove(&self.base);
    }
}
