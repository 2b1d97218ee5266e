//! Runs a function of the server's in a process whose root is a stack of layers, with the spawner's rights over it.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};

use rustix::mount::{MountFlags, MountPropagationFlags, UnmountFlags, mount_change, unmount};
use serde::{Deserialize, Serialize};

use crate::additions::within;
use crate::{Context, LAYERS, mounts};

/// The root of a visit.
pub enum Visited {
    Layers(View),
    Folder(OwnedFd),
    /// The host's own, with this for the working folder. The visitor must keep to what it was given by itself.
    Host(OwnedFd),
    /// One of a stopped sandbox's overlays. The view's draft is the sandbox's folder.
    Overlay {
        view: View,
        name: String,
        disk: Option<OwnedFd>,
    },
}

/// The same, without descriptors.
#[derive(Serialize, Deserialize)]
pub(super) enum Place {
    Layers(View),
    Folder,
    Host,
    Overlay(View, String),
}

/// Takes its task and a pipe, and gives its reply. It must run no program.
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

impl Place {
    /// The process must have a mount namespace of its own.
    pub(super) fn visit(
        self,
        given: Option<OwnedFd>,
        is_host_root: bool,
        work: impl FnOnce() -> io::Result<String>,
    ) -> io::Result<String> {
        mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)
            .context("make mounts private")?;
        match (self, given) {
            (Self::Layers(view), _) => view.visit(&view.draft, "files", is_host_root, work),
            (Self::Folder, Some(folder)) => within(folder, work),
            (Self::Host, Some(folder)) => rustix::process::fchdir(folder).map_err(Into::into).and_then(|()| work()),
            (Self::Overlay(view, name), disk) => {
                let top = view.draft.join("disk");
                fs::create_dir_all(&top)?;
                disk.iter().try_for_each(|disk| mounts::attach(disk.as_fd(), &top))?;
                let home = top.join(LAYERS).join(name);
                let reply = fs::create_dir_all(&home).and_then(|()| view.visit(&home, "upper", is_host_root, work))?;
                // The first start sets the layer up when it finds no `work`.
                ["work", "merged"].iter().try_for_each(|it| crate::remove_tree(&home.join(it))).map(|()| reply)
            }
            (Self::Folder | Self::Host, None) => Err(io::Error::other("a visit lacks its folder")),
        }
    }
}

impl View {
    fn visit(
        &self,
        home: &Path,
        upper: &str,
        is_host_root: bool,
        work: impl FnOnce() -> io::Result<String>,
    ) -> io::Result<String> {
        let [upper, scratch, merged] = [upper, "work", "merged"].map(|name| home.join(name));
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
