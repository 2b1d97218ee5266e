//! A jail for a program that gives the sandbox a kernel of its own. The sandbox's root is only a folder there.

use std::fs::{self, Permissions};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use rustix::mount::{MountFlags, mount_move};
use serde::{Deserialize, Serialize};

use crate::Context;
use crate::mounts::{self, INERT, READ_ONLY};

const HOST_FOLDERS: [&str; 4] = ["usr", "lib", "lib64", "bin"];
/// On the sandbox's disk, beside its layers. It is the `dev` of the sandbox's root, which its own kernel covers.
const OWN_FOLDER: &str = "disk/nest";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Nest {
    /// Where the sandbox's root goes, in a folder that only the jail's root may enter.
    pub root: PathBuf,
    /// The server's own folders, with where each goes and whether it can be written.
    pub folders: Vec<(PathBuf, PathBuf, bool)>,
    /// Its program makes namespaces and a seccomp filter of its own. So it gets no filter, and keeps its capabilities
    /// in the jail's user namespace. What is mounted here stays locked.
    pub confines_itself: bool,
}

impl Nest {
    /// Runs in the scratch space, and puts the jail's root in the place of `root`.
    pub(crate) fn surround(&self, users: BorrowedFd) -> io::Result<()> {
        let inside = |path: &Path| Path::new("nest").join(path.strip_prefix("/").unwrap_or(path));
        fs::create_dir_all(OWN_FOLDER).and(fs::set_permissions(OWN_FOLDER, Permissions::from_mode(0o700)))?;
        mounts::bind(OWN_FOLDER.as_ref(), "root/dev".as_ref(), INERT & !READ_ONLY)?;
        mounts::bind("empty".as_ref(), "root/proc".as_ref(), INERT)?;

        fs::create_dir("nest")?;
        mounts::filesystem("tmpfs", "nest".as_ref(), MountFlags::NOSUID | MountFlags::NODEV, "mode=755,size=4m")?;
        let (root, private) = (inside(&self.root), inside(self.root.parent().unwrap_or(&self.root)));
        for folder in ["dev", "proc", "sys", "tmp"].map(|name| inside(name.as_ref())).iter().chain([&root]) {
            fs::create_dir_all(folder)?;
        }
        fs::set_permissions(&private, Permissions::from_mode(0o700))
            .and(fs::set_permissions("nest/tmp", Permissions::from_mode(0o1777)))?;
        mount_move("root", root).context("move the sandbox's root")?;
        for (on_host, place) in HOST_FOLDERS.map(|name| (Path::new("/").join(name), inside(name.as_ref()))) {
            match fs::read_link(&on_host) {
                Ok(target) => symlink(target, place)?,
                Err(_) if on_host.is_dir() => {
                    fs::create_dir(&place).and_then(|()| mounts::bind(&on_host, &place, INERT))?
                }
                Err(_) => {}
            }
        }
        for (on_host, place, is_writable) in &self.folders {
            let mount = mounts::detach(on_host, false)?;
            mounts::map_ids(mount.as_fd(), users)
                .and(mounts::restrict(mount.as_fd(), if *is_writable { INERT & !READ_ONLY } else { INERT }))?;
            fs::create_dir_all(inside(place)).and_then(|()| mounts::attach(mount.as_fd(), &inside(place)))?;
        }
        if self.confines_itself {
            // The kernel lets a new /proc be mounted only where one is in view that has nothing hidden.
            fs::create_dir(private.join("proc"))?;
            mounts::filesystem(
                "proc",
                &private.join("proc"),
                MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC,
                "",
            )?;
        }
        mount_move("nest", "root").context("make the jail's root")
    }
}
