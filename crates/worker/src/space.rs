use std::path::Path;

use stockade_api::{Error, Result};

/// Refuses to go on unless the disk at `path` can take `bytes` and still has `headroom` free.
///
/// Sandboxes' disks are sparse and share that space. On a small disk, at most a tenth is held back.
pub fn require(path: &Path, bytes: u64, headroom: u64) -> Result<()> {
    let disk = rustix::fs::statvfs(path).map_err(|error| Error::data_io("measure free space", &error.into()))?;
    let (free, headroom) = (disk.f_bavail * disk.f_frsize, headroom.min(disk.f_blocks * disk.f_frsize / 10));
    if free < bytes.saturating_add(headroom) {
        let (free, headroom) = (free >> 20, headroom >> 20);
        return Err(Error::data_disk_full(format_args!("{free} MiB is free, and {headroom} MiB is kept as headroom")));
    }
    Ok(())
}
