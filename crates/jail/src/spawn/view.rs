//! Runs a function of the server's in a process whose root is a stack of layers, with the spawner's rights over it.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::PathBuf;

use rustix::mount::{MountFlags, MountPropagationFlags, UnmountFlags, mount_change, unmount};
use serde::{Deserialize, Serialize};

use crate::additions::within;
use crate::{Context, mounts};

/// The root of a visit.
pub enum Visited {
    Layers(View),
    Folder(OwnedFd),
}

/// Takes its task and a pipe, and gives its reply. It must run no program, and follow no path but from the root.
pub type Visitor = fn(&str, File) -> io::Result<String>;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct View {
    /// `layers` are below this.
    pub base: PathBuf,
    /// Topmost first.
    pub layers: Vec<PathBuf>,
    /// An empty folder of the caller's. What is written ends up in its `files`, as a layer.
    pub draft: PathBuf,
}

impl View {
    /// The process must have a mount namespace of its own.
    pub(super) fn visit(&self, is_host_root: bool, work: impl FnOnce() -> io::Result<String>) -> io::Result<String> {
        mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)
            .context("make mounts private")?;
        let [upper, scratch, merged] = ["files", "work", "merged"].map(|name| self.draft.join(name));
        fs::create_dir(&upper)?;
        if self.layers.is_empty() {
            return within(File::open(&upper)?.into(), work);
        }
        fs::create_dir(&scratch).and_then(|()| fs::create_dir(&merged))?;
        // By their descriptors' numbers, since all the options must fit one page.
        let folders = [upper, scratch].into_iter().chain(self.layers.iter().map(|layer| self.base.join(layer)));
        let folders = folders.map(File::open).collect::<io::Result<Vec<File>>>()?;
        let names: Vec<String> = folders.iter().map(|folder| folder.as_raw_fd().to_string()).collect();
        std::env::set_current_dir("/proc/self/fd")?;
        let (lower, features) = (names[2..].join(":"), if is_host_root { "redirect_dir=off" } else { "userxattr" });
        let options =
            format!("lowerdir={lower},upperdir={},workdir={},index=off,metacopy=off,{features}", names[0], names[1]);
        mounts::filesystem("overlay", &merged, MountFlags::NODEV | MountFlags::NOEXEC, &options)?;
        let reply = within(File::open(&merged)?.into(), work);
        unmount(&merged, UnmountFlags::empty()).context("unmount the layers").and(reply)
    }
}
