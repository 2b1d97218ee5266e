//! Builds a sandbox's filesystem, in its own mount namespace, and enters it.
//!
//! Everything is assembled in a scratch tmpfs with short relative names, so no host path shows in the sandbox's mount
//! table. Mount points cannot have been swapped for symlinks by an earlier run on the same disk: each is checked.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::{PermissionsExt, lchown, symlink};
use std::path::{Path, PathBuf};

use rustix::mount::{MountFlags, MountPropagationFlags, UnmountFlags, mount_bind, mount_change, unmount};
use serde::{Deserialize, Serialize};

use crate::mounts::{self, INERT, READ_ONLY};
use crate::protect::Protected;
use crate::users::IdMap;
use crate::{Additions, Context, Nest};

/// One folder holds all writable layers, since ext4 sets up a new block group for each folder at its top.
pub const LAYERS: &str = "layers";

const DEVICES: [&str; 6] = ["null", "zero", "full", "random", "urandom", "tty"];
const DEVICE_LINKS: [(&str, &str); 5] = [
    ("fd", "/proc/self/fd"),
    ("stdin", "/proc/self/fd/0"),
    ("stdout", "/proc/self/fd/1"),
    ("stderr", "/proc/self/fd/2"),
    ("ptmx", "pts/ptmx"),
];
/// Parts of /proc that describe the host or its other sandboxes.
const HIDDEN_FILES: [&str; 12] = [
    "partitions",
    "diskstats",
    "kcore",
    "kallsyms",
    "keys",
    "key-users",
    "cmdline",
    "interrupts",
    "sched_debug",
    "timer_list",
    "latency_stats",
    "sysrq-trigger",
];
const HIDDEN_FOLDERS: [&str; 6] = ["acpi", "asound", "scsi", "fs", "bus", "irq"];
/// Mounting an overlay takes a few inodes for a moment. These keep a sandbox that used up all others able to start again.
const SPARE_INODES: [&str; 3] = ["disk/spare.0", "disk/spare.1", "disk/spare.2"];
const CPU_INFO: &str = "/sys/devices/system/cpu";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct RootPlan {
    /// The first is `/`. Its layers must hold `dev`, `proc`, `sys` and the others' mount points.
    pub overlays: Vec<Overlay>,
    pub volumes: Vec<Volume>,
    pub shared_memory_mib: u64,
    pub protected: Protected,
    pub additions: Additions,
    /// Its writable layers will be read without those below, so they may not refer to a folder there.
    pub is_harvested: bool,
    pub nest: Option<Nest>,
}

/// Read-only layers under a writable one, which is `layers/NAME/upper` on the sandbox's disk.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Overlay {
    /// `root`; or without `at`, a folder directly below `/`.
    pub name: String,
    pub at: Option<PathBuf>,
    /// Host folders, topmost first.
    pub layers: Vec<PathBuf>,
    /// Without it, the top folder is root's.
    pub top: Option<Top>,
    /// Whether the last layer is a folder of the host's own, whose mount Stockade does not choose.
    pub over_host: bool,
    /// A folder in it that is empty in all those layers. Where that pays, it is a mount of its own, past the overlay.
    pub direct: Option<PathBuf>,
}

/// A disk that outlives the sandbox.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Volume {
    /// On the host.
    pub dir: PathBuf,
    pub at: PathBuf,
    pub read_only: bool,
}

impl Volume {
    /// The folder of its disk that sandboxes see.
    pub const FILES: &str = "files";
}

/// The owner and mode of a folder, as the sandbox sees them.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Top {
    pub uid: u16,
    pub gid: u16,
    pub mode: u32,
}

pub(crate) struct Builder<'a> {
    pub plan: &'a RootPlan,
    pub ids: IdMap,
    pub users: BorrowedFd<'a>,
}

impl Builder<'_> {
    /// Makes the scratch space at `scratch`, the working folder from here on, and all that needs no disk.
    pub fn prepare(&self, scratch: &Path) -> io::Result<Parts> {
        mount_change("/", MountPropagationFlags::PRIVATE | MountPropagationFlags::REC)
            .context("make mounts private")?;
        mounts::filesystem("tmpfs", scratch, MountFlags::NOSUID, "mode=755,size=64k")?;
        std::env::set_current_dir(scratch)?;
        for folder in ["disk", "root", "dev", "proc", "sys", "empty"] {
            fs::create_dir(folder)?;
        }
        self.make_dev()?;
        self.plan.additions.add_devices(matches!(self.ids, IdMap::Range(_)))?;
        let sysctl = make_proc()?;
        make_sys()?;
        let layers = self.plan.overlays.iter().map(|overlay| self.attach_layers(overlay)).collect::<Result<_, _>>()?;
        Ok(Parts { layers, sysctl })
    }

    /// Mounts the overlays on the first of `disks` and the volumes from the rest, and leaves the host's mounts behind.
    pub fn enter(&self, parts: &Parts, disks: Vec<OwnedFd>) -> io::Result<()> {
        for (index, disk) in disks.iter().enumerate() {
            if matches!(self.ids, IdMap::Range(_)) {
                mounts::map_ids(disk.as_fd(), self.users).context("map the disk's ids")?;
            }
            let place = if index == 0 { "disk".into() } else { format!("disk.{index}") };
            fs::create_dir_all(&place).and_then(|()| mounts::attach(disk.as_fd(), place.as_ref()))?;
        }
        SPARE_INODES.iter().for_each(|spare| drop(fs::remove_file(spare)));
        let mut elsewhere = Vec::new();
        for (index, (overlay, layers)) in self.plan.overlays.iter().zip(&parts.layers).enumerate() {
            let target = match overlay.at {
                _ if index == 0 => "root".into(),
                Some(_) => fs::create_dir(&overlay.name).map(|()| PathBuf::from(&overlay.name))?,
                None => mount_point(&overlay.name)?,
            };
            match layers {
                Layers::Attached(names) => self.mount_overlay(overlay, names, &target)?,
                Layers::HostOnly(folder) => mounts::bind(folder, &target, INERT)?,
            }
            if let Some(at) = &overlay.at {
                elsewhere.push((mounts::detach(&target, false)?, at.as_path()));
            }
        }
        for (volume, index) in self.plan.volumes.iter().zip(1..) {
            let mount = mounts::detach(format!("disk.{index}/{}", Volume::FILES).as_ref(), false)?;
            mounts::restrict(mount.as_fd(), if volume.read_only { INERT } else { INERT & !mounts::READ_ONLY })?;
            elsewhere.push((mount, &volume.at));
        }
        let mounted = self.plan.additions.add_files(Path::new("root"), elsewhere)?;
        SPARE_INODES.iter().for_each(|spare| drop(File::create_new(spare)));
        mount_point("proc")?;
        // A step of a build never starts again, so it may move what its caches are in.
        self.plan.protected.apply(Path::new("root"), if self.plan.is_harvested { &[] } else { &mounted })?;
        if let Some(nest) = &self.plan.nest {
            for name in ["dev", "sys"] {
                mount_point(name)?;
            }
            nest.surround(self.users)?;
        }
        for name in ["dev", "proc", "sys"] {
            rustix::mount::mount_move(name, mount_point(name)?).context(format_args!("mount /{name}"))?;
        }
        std::env::set_current_dir("root")?;
        // This stacks the old root on the new one, from where it is then taken off.
        rustix::process::pivot_root(".", ".").context("enter the sandbox's root")?;
        unmount(".", UnmountFlags::DETACH).context("leave the host's mounts")?;
        std::env::set_current_dir("/")
    }

    fn attach_layers(&self, overlay: &Overlay) -> io::Result<Layers> {
        let mut names = Vec::new();
        for (index, layer) in overlay.layers.iter().enumerate() {
            let is_host = overlay.over_host && index + 1 == overlay.layers.len();
            // The kernel answers EINVAL both to a user who would uncover what a mount inside the folder hides, and for
            // a filesystem without id mapping. The host's folder is then shown read-only, or as owned by nobody.
            let excused = |error: &io::Error| is_host && error.kind() == io::ErrorKind::InvalidInput;
            let mount = match mounts::detach(layer, false) {
                Err(error) if excused(&error) => return Ok(Layers::HostOnly(layer.clone())),
                result => result?,
            };
            if matches!(self.ids, IdMap::Range(_)) {
                match mounts::map_ids(mount.as_fd(), self.users) {
                    Err(error) if excused(&error) => {}
                    result => result.context(format_args!("make an id-mapped mount of {}", layer.display()))?,
                }
            }
            let name = format!("{}.{index}", overlay.name);
            fs::create_dir(&name)?;
            mounts::attach(mount.as_fd(), Path::new(&name))?;
            names.push(name);
        }
        Ok(Layers::Attached(if names.is_empty() { "empty".into() } else { names.join(":") }))
    }

    fn mount_overlay(&self, overlay: &Overlay, layers: &str, target: &Path) -> io::Result<()> {
        let home = format!("disk/{LAYERS}/{}", overlay.name);
        let (upper, work) = (format!("{home}/upper"), format!("{home}/work"));
        let is_new = !Path::new(&home).exists();
        if is_new || !Path::new(&work).exists() {
            fs::create_dir_all(&upper).context("prepare the sandbox's disk")?;
            if let Some(Top { uid, gid, mode }) = overlay.top {
                lchown(&upper, Some(self.ids.outside(uid)), Some(self.ids.outside(gid)))?;
                fs::set_permissions(&upper, fs::Permissions::from_mode(mode))?;
            }
            fs::create_dir(&work).context("prepare the sandbox's disk")?;
        }
        // Redirects let a lower folder be renamed; the kernel allows them only to the host's root.
        let features = match self.ids {
            IdMap::Range(_) if self.plan.is_harvested => "redirect_dir=off",
            IdMap::Range(_) => "redirect_dir=on",
            IdMap::Subordinate | IdMap::Single(..) => "userxattr",
        };
        let options = format!("lowerdir={layers},upperdir={upper},workdir={work},index=off,metacopy=off,{features}");
        mounts::filesystem("overlay", target, MountFlags::NODEV, &options)?;
        // Without root the layer is on the host's own filesystem, and a kernel of the sandbox's own would gain little.
        let pays = matches!(self.ids, IdMap::Range(_)) && self.plan.nest.is_none();
        let folder = overlay.direct.as_deref().filter(|_| pays);
        crate::direct::show(home.as_ref(), target, folder, is_new).context("mount a folder of the sandbox's disk")
    }

    fn make_dev(&self) -> io::Result<()> {
        let (dev, plain) = (Path::new("dev"), MountFlags::NOSUID | MountFlags::NODEV);
        mounts::filesystem("tmpfs", dev, plain | MountFlags::NOEXEC, "mode=755,size=64k,nr_inodes=256")?;
        for device in DEVICES {
            File::create_new(dev.join(device))?;
            // A device on a read-only mount still takes writes, but its owner and times cannot change.
            mounts::bind(&Path::new("/dev").join(device), &dev.join(device), READ_ONLY)?;
        }
        for (name, target) in DEVICE_LINKS {
            symlink(target, dev.join(name))?;
        }
        fs::create_dir("dev/pts")?;
        let terminals = "newinstance,ptmxmode=0666,mode=0620,max=256";
        mounts::filesystem("devpts", Path::new("dev/pts"), MountFlags::NOSUID | MountFlags::NOEXEC, terminals)?;
        fs::create_dir("dev/shm")?;
        // Each file costs the kernel about 1 KiB beyond its data.
        let options = format!(
            "mode=1777,size={0}m,nr_inodes={1}",
            self.plan.shared_memory_mib,
            self.plan.shared_memory_mib * 128
        );
        mounts::filesystem("tmpfs", Path::new("dev/shm"), plain, &options)
    }
}

/// What [`Builder::prepare`] made.
pub(crate) struct Parts {
    layers: Vec<Layers>,
    /// A writable view of /proc/sys, which the sandbox sees read-only.
    pub sysctl: File,
}

enum Layers {
    /// Their names in the scratch space, as overlay's `lowerdir` takes them.
    Attached(String),
    HostOnly(PathBuf),
}

fn mount_point(name: &str) -> io::Result<PathBuf> {
    let path = Path::new("root").join(name);
    if fs::symlink_metadata(&path).context(format_args!("find /{name}"))?.is_dir() {
        return Ok(path);
    }
    Err(io::Error::other(format!("cannot mount on /{name}: it is not a folder")))
}

fn make_proc() -> io::Result<File> {
    let proc = Path::new("proc");
    mounts::filesystem("proc", proc, MountFlags::NOSUID | MountFlags::NODEV | MountFlags::NOEXEC, "")?;
    let sysctl = File::open("proc/sys")?;
    mounts::bind(&proc.join("sys"), &proc.join("sys"), INERT)?;
    // Programs tell a restart by this, and the host's own is none of their business.
    fs::write("boot_id", fs::read("proc/sys/kernel/random/uuid")?)?;
    fs::set_permissions("boot_id", fs::Permissions::from_mode(0o444))?;
    mounts::bind(Path::new("boot_id"), &proc.join("sys/kernel/random/boot_id"), INERT)?;
    // Binds of this one inherit its being read-only.
    fs::set_permissions("empty", fs::Permissions::from_mode(0o555))?;
    mounts::bind(Path::new("empty"), Path::new("empty"), INERT)?;
    let covers =
        HIDDEN_FILES.iter().map(|name| ("dev/null", name)).chain(HIDDEN_FOLDERS.iter().map(|it| ("empty", it)));
    for (cover, name) in covers {
        match mount_bind(cover, proc.join(name)) {
            Err(rustix::io::Errno::NOENT) => {}
            result => result.context(format_args!("hide /proc/{name}"))?,
        }
    }
    Ok(sysctl)
}

/// Of sysfs, only the description of the processors, which numeric libraries read.
fn make_sys() -> io::Result<()> {
    let inside = Path::new(&CPU_INFO[1..]);
    fs::create_dir_all(inside)?;
    if Path::new(CPU_INFO).exists() {
        mounts::bind(Path::new(CPU_INFO), inside, INERT)?;
    }
    mounts::bind(Path::new("sys"), Path::new("sys"), INERT)
}
