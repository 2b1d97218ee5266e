//! Finds the cgroup that this process is in.

use std::path::{Path, PathBuf};
use std::{fs, io};

use rustix::fs::{Access, access};

use super::{Cgroup, Controller, delegation};

/// The cgroup beneath which this process may create sandboxes, with the controllers that it can use there.
///
/// On v2 this moves the process into a leaf, so call it before starting any child.
pub fn discover() -> io::Result<Cgroup> {
    let (mounts, memberships) = read_tables()?;
    let find = |controller: Controller| Some((controller, locate(&mounts, &memberships, Some(controller.name()))?));
    let mut v1: Vec<(Controller, PathBuf)> = Controller::ALL.into_iter().filter_map(find).collect();
    if v1.is_empty() {
        return delegation::claim();
    }
    v1.extend([Controller::Freezer, Controller::Cpuacct].into_iter().filter_map(find));
    Ok(Cgroup { unified: false, folders: v1.into_iter().filter(|(_, folder)| is_writable(folder)).collect() })
}

pub(crate) fn own_unified() -> io::Result<PathBuf> {
    let (mounts, memberships) = read_tables()?;
    locate(&mounts, &memberships, None).ok_or_else(|| io::Error::other("no cgroup filesystem is mounted"))
}

pub(super) fn is_writable(folder: &Path) -> bool {
    access(folder, Access::WRITE_OK).is_ok()
}

fn read_tables() -> io::Result<(String, String)> {
    let read = |path| fs::read(path).map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    Ok((read("/proc/self/mountinfo")?, read("/proc/self/cgroup")?))
}

/// The folder of this process's cgroup for a v1 controller, or for v2 if none is given.
fn locate(mounts: &str, memberships: &str, controller: Option<&str>) -> Option<PathBuf> {
    let lists = |list: &str, name: &str| list.split(',').any(|item| item == name);
    let own = memberships.lines().find_map(|line| {
        let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
        lists(controllers, controller.unwrap_or("")).then_some(path)
    })?;
    mounts.lines().rev().find_map(|line| {
        let (place, filesystem) = line.split_once(" - ")?;
        let (mut place, mut filesystem) = (place.split(' ').skip(3), filesystem.split(' '));
        let matches = match (filesystem.next()?, controller) {
            ("cgroup2", None) => true,
            ("cgroup", Some(name)) => lists(filesystem.nth(1)?, name),
            _ => false,
        };
        // In a container the mount may show only part of the hierarchy.
        let below = Path::new(own).strip_prefix(place.next().filter(|_| matches)?).ok()?;
        Some(Path::new(place.next()?).components().chain(below.components()).collect())
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_shared_partial_and_unified_hierarchies() {
        let mounts = "1 0 0:1 / /c/cpuset rw - cgroup cgroup rw,cpuset\n\
                      2 0 0:2 /docker/x /c/cpu,cpuacct rw shared:4 - cgroup cgroup rw,cpu,cpuacct\n\
                      3 0 0:3 / /c/unified rw - cgroup2 cgroup2 rw,nsdelegate\n";
        let memberships = "3:cpuset:/\n2:cpu,cpuacct:/docker/x/job\n0::/a:b\n";
        assert_eq!(locate(mounts, memberships, Some("cpu")), Some("/c/cpu,cpuacct/job".into()));
        assert_eq!(locate(mounts, memberships, None), Some("/c/unified/a:b".into()));
        assert_eq!(locate(mounts, memberships, Some("memory")), None);
    }
}
