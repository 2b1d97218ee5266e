//! The host's view of what sandboxes hold.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use super::text;

fn entries(folder: impl AsRef<Path>) -> impl Iterator<Item = PathBuf> {
    fs::read_dir(folder).into_iter().flatten().flatten().map(|entry| entry.path())
}

fn read(path: impl AsRef<Path>) -> String {
    text(&fs::read(path).unwrap_or_default())
}

pub fn is_alive(pid: u32) -> bool {
    read(format!("/proc/{pid}/stat")).rsplit_once(") ").is_some_and(|(_, fields)| !fields.starts_with('Z'))
}

/// A field of its status, or the last word of that.
pub fn status_of(pid: u32, field: &str) -> Option<u32> {
    let status = read(format!("/proc/{pid}/status"));
    status.lines().find(|line| line.starts_with(field))?.split_whitespace().last()?.parse().ok()
}

pub fn children_of(parent: u32) -> Vec<u32> {
    let pids = entries("/proc").filter_map(|path| path.file_name()?.to_str()?.parse().ok());
    pids.filter(|pid| status_of(*pid, "PPid:") == Some(parent)).collect()
}

/// Processes anywhere on the host that have exactly this argument.
pub fn processes_with(argument: &str) -> Vec<u32> {
    let pids = entries("/proc").filter_map(|path| path.file_name()?.to_str()?.parse().ok());
    pids.filter(|pid| read(format!("/proc/{pid}/cmdline")).split('\0').any(|one| one == argument)).collect()
}

/// Agents, spawners, mounts, attached loop devices and sandboxes' cgroups.
pub struct KernelObjects(BTreeSet<String>);

impl KernelObjects {
    pub fn now() -> Self {
        let processes = ["stockade-guest", "__spawner"].into_iter().flat_map(processes_with);
        let mut found: BTreeSet<String> = processes.map(|pid| format!("process {pid}")).collect();
        found.extend(read("/proc/self/mountinfo").lines().map(String::from));
        found.extend(entries("/sys/block").map(|device| read(device.join("loop/backing_file"))));
        let mut pending = vec![PathBuf::from("/sys/fs/cgroup")];
        while let Some(folder) = pending.pop() {
            let name = folder.file_name().unwrap().to_string_lossy();
            if name.strip_prefix("stockade-").is_some_and(|id| id.bytes().all(|byte| byte.is_ascii_hexdigit())) {
                found.insert(folder.display().to_string());
            }
            pending.extend(entries(&folder).filter(|entry| entry.is_dir() && !entry.is_symlink()));
        }
        Self(found)
    }

    pub fn added_since(&self, before: &Self) -> Vec<String> {
        self.0.difference(&before.0).filter(|it| !it.is_empty()).cloned().collect()
    }
}
