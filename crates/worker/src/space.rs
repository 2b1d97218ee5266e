//! Free space in the data directory.

use std::path::Path;

use stockade_api::{Error, Result};

/// The free bytes on the disk at `path`, less `headroom`. On a small disk, at most a tenth is held back.
pub fn room(path: &Path, headroom: u64) -> Result<u64> {
    let disk = rustix::fs::statvfs(path).map_err(|error| Error::data_io("measure free space", &error.into()))?;
    Ok((disk.f_bavail * disk.f_frsize).saturating_sub(headroom.min(disk.f_blocks * disk.f_frsize / 10)))
}

pub fn require(path: &Path, bytes: u64, headroom: u64) -> Result<()> {
    if room(path, headroom)? > bytes {
        return Ok(());
    }
    Err(Error::data_disk_full("what is free is kept as headroom (`disk_headroom`)"))
}
