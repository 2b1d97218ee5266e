//! Undoes what Kubernetes does to a privileged container that would weaken the limits on its sandboxes.

use std::path::Path;
use std::{fs, io};

use rustix::fs::{StatVfsMountFlags, statvfs};
use rustix::mount::{MountFlags, mount_remount};

use crate::{Context, cgroup};

/// Call it before the cgroup is claimed.
pub fn settle_in_pod() -> io::Result<()> {
    // A pod has one sysfs, which its first container makes read-only. A disk's growth is limited through it.
    if statvfs("/sys")?.f_flag.contains(StatVfsMountFlags::RDONLY) {
        mount_remount("/sys", MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC, "")
            .context("make /sys writable")?;
    }
    // A node that runs out of memory would end this process before any sandbox, or else along with the first.
    lower_to_zero(Path::new("/proc/self/oom_score_adj"))?;
    cgroup::own_unified().map_or(Ok(()), |own| lower_to_zero(&own.join("memory.oom.group")))
}

fn lower_to_zero(setting: &Path) -> io::Result<()> {
    match fs::read_to_string(setting).ok().and_then(|text| text.trim().parse::<i32>().ok()) {
        Some(1..) => fs::write(setting, "0").context(format_args!("write to {}", setting.display())),
        _ => Ok(()),
    }
}
