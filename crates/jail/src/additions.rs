//! Puts things at paths of which an image, or an earlier run, may have made any part a symlink.

use std::fs::{self, File, Permissions};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt, lchown, symlink};
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, FileType, Mode};
use serde::{Deserialize, Serialize};

use crate::Context;
use crate::mounts::{self, INERT, READ_ONLY};

/// What a sandbox gets of the host's. In each pair, the second is an absolute path in the sandbox.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Additions {
    /// Below `/dev`.
    pub devices: Vec<(PathBuf, PathBuf)>,
    /// Read-only.
    pub mounts: Vec<(PathBuf, PathBuf)>,
    /// The first is the symlink's text.
    pub links: Vec<(PathBuf, PathBuf)>,
}

impl Additions {
    /// Runs in the scratch space. The host's root makes nodes of its own, since the host's may be closed to strangers.
    pub(crate) fn add_devices(&self, is_host_root: bool) -> io::Result<()> {
        for (index, (on_host, inside)) in self.devices.iter().enumerate() {
            let add = || {
                let (found, mut source) = (fs::metadata(on_host)?, on_host.clone());
                if !found.file_type().is_char_device() {
                    return Err(io::Error::other("it is not a character device"));
                } else if is_host_root {
                    source = format!("device.{index}").into();
                    rustix::fs::mknodat(CWD, &source, FileType::CharacterDevice, Mode::empty(), found.rdev())?;
                    fs::set_permissions(&source, Permissions::from_mode(0o666))?;
                }
                let target = inside.strip_prefix("/").map_err(io::Error::other)?;
                provide(target, false).and_then(|()| mounts::bind(&source, target, READ_ONLY))
            };
            add().context(format_args!("add the device {}", on_host.display()))?;
        }
        // The folders come first, so that none is made through a link.
        let links = || {
            self.links
                .iter()
                .filter_map(|(text, inside)| Some((text, Path::new("dev").join(inside.strip_prefix("/dev").ok()?))))
        };
        links().try_for_each(|(_, link)| fs::create_dir_all(link.parent().unwrap_or(&link)))?;
        links().try_for_each(|(text, link)| symlink(text, &link).context(format_args!("make /{}", link.display())))
    }

    /// Also attaches `others`, and gives the real paths of all that it has mounted.
    /// /proc must not be mounted on `root` yet: its links lead out of any root.
    pub(crate) fn add_files<'a>(
        &'a self,
        root: &Path,
        mut others: Vec<(OwnedFd, &'a Path)>,
    ) -> io::Result<Vec<PathBuf>> {
        for (on_host, inside) in &self.mounts {
            let mount = mounts::detach(on_host, true)?;
            mounts::restrict(mount.as_fd(), INERT)?;
            others.push((mount, inside));
        }
        if others.is_empty() && self.links.is_empty() {
            return Ok(Vec::new());
        }
        others.sort_by_key(|(_, inside)| *inside);
        within(File::open(root)?.into(), || {
            let mut targets = Vec::new();
            for (mount, inside) in others {
                let is_folder = FileType::from_raw_mode(rustix::fs::fstat(&mount)?.st_mode).is_dir();
                let target = provide(inside, is_folder).and_then(|()| inside.canonicalize());
                let target = target.context(format_args!("make {}", inside.display()))?;
                mounts::attach(mount.as_fd(), &target).map(|()| targets.push(target))?;
            }
            for (text, inside) in self.links.iter().filter(|(_, inside)| !inside.starts_with("/dev")) {
                let _ = fs::remove_file(inside);
                let made = fs::create_dir_all(inside.parent().unwrap_or(inside)).and_then(|()| symlink(text, inside));
                made.context(format_args!("make {}", inside.display()))?;
            }
            Ok(targets)
        })
    }
}

/// A new folder has the owner of the one above it.
fn provide(path: &Path, is_folder: bool) -> io::Result<()> {
    match () {
        () if path.exists() && path.is_dir() == is_folder => Ok(()),
        () if path.exists() => Err(io::Error::other(if is_folder { "it is a file" } else { "it is a folder" })),
        () if is_folder => {
            let parent = path.parent().unwrap_or(path);
            let owner = provide(parent, true).and_then(|()| fs::metadata(parent))?;
            fs::create_dir(path).and_then(|()| lchown(path, Some(owner.uid()), Some(owner.gid())))
        }
        () => fs::create_dir_all(path.parent().unwrap_or(path)).and_then(|()| File::create(path)).map(drop),
    }
}

/// Runs `work` with `root` for the root of this process, which must have one thread.
pub(crate) fn within<T>(root: OwnedFd, work: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    use rustix::process::{chroot, fchdir};
    let here = |path| rustix::fs::open(path, rustix::fs::OFlags::PATH | rustix::fs::OFlags::CLOEXEC, Mode::empty());
    let (outside, folder) = (here("/")?, here(".")?);
    fchdir(root).and_then(|()| chroot(".")).context("change the root")?;
    let result = work();
    fchdir(outside).and_then(|()| chroot(".")).and_then(|()| fchdir(folder))?;
    result
}
