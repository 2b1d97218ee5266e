//! A sandbox's writable disk: a sparse ext4 image on a loop device. Its size is a hard limit.

mod blank;
mod device;

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::path::Path;
use std::time::{Duration, Instant};

pub use blank::Blank;
use device::LoopDevice;
use rustix::fs::{Mode, OFlags, fstatvfs, openat};
use rustix::mount::{FsMountFlags, FsOpenFlags, MountAttrFlags};
use rustix::mount::{fsconfig_create, fsconfig_set_flag, fsconfig_set_string, fsmount, fsopen};

use crate::error::{Context, check};

const IMAGE: &str = "disk.img";
/// A symlink to the loop device that the image was last attached to.
const DEVICE: &str = "loop";

const EXT4_IOC_SHUTDOWN: libc::c_ulong = 0x8004_587d;
const SHUTDOWN_WITHOUT_FLUSH: u32 = 2;
/// With less in use than this, flushing is quick, and is not worth the alerts that a shutdown puts in the kernel's log.
const WORTH_SKIPPING_FLUSH: u64 = 32 << 20;

/// A mounted disk, in no mount table. The kernel unmounts and detaches it when this and the sandbox are both gone.
#[derive(Debug)]
pub struct Disk(OwnedFd);

impl Disk {
    pub fn exists(dir: &Path) -> bool {
        dir.join(IMAGE).exists()
    }

    /// Makes a new disk in `dir`.
    pub fn create(dir: &Path, blank: &Blank) -> io::Result<Self> {
        let image = File::create_new(dir.join(IMAGE))?;
        blank.write_to(&image).context("write the sandbox's disk")?;
        Self::attach(dir, image)
    }

    /// Mounts the disk of a sandbox that is not running.
    pub fn open(dir: &Path) -> io::Result<Self> {
        Self::attach(dir, open_image(dir)?)
    }

    /// Gets at the disk of a sandbox that is running, by a second mount of the same filesystem.
    pub fn adopt(dir: &Path) -> io::Result<Self> {
        Self::mount(&LoopDevice::reopen(&fs::read_link(dir.join(DEVICE))?, &open_image(dir)?)?)
    }

    /// Waits until the disk in `dir` is unmounted, and flushes it.
    pub fn settle(dir: &Path) -> io::Result<()> {
        let image = open_image(dir)?;
        lock(&image)?;
        image.sync_all()
    }

    /// Gives up unwritten data, so that unmounting a disk that is about to be deleted does not wait for it.
    pub fn abandon(&self) -> io::Result<()> {
        let usage = fstatvfs(&self.0)?;
        if usage.f_blocks.saturating_sub(usage.f_bfree) * usage.f_frsize >= WORTH_SKIPPING_FLUSH {
            let root = openat(&self.0, ".", OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?;
            // SAFETY: this request reads one `u32` through the pointer, which is valid for the call.
            check(unsafe { libc::ioctl(root.as_raw_fd(), EXT4_IOC_SHUTDOWN as _, &SHUTDOWN_WITHOUT_FLUSH) })?;
        }
        Ok(())
    }

    fn attach(dir: &Path, image: File) -> io::Result<Self> {
        lock(&image)?;
        let device = LoopDevice::attach(&image)?;
        let _ = fs::remove_file(dir.join(DEVICE));
        std::os::unix::fs::symlink(device.path(), dir.join(DEVICE))?;
        Self::mount(&device)
    }

    fn mount(device: &LoopDevice) -> io::Result<Self> {
        let mount = || {
            let context = fsopen("ext4", FsOpenFlags::FSOPEN_CLOEXEC)?;
            fsconfig_set_string(&context, "source", device.path())?;
            for flag in ["noinit_itable", "no_prefetch_block_bitmaps", "discard"] {
                fsconfig_set_flag(&context, flag)?;
            }
            fsconfig_create(&context)?;
            fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, MountAttrFlags::MOUNT_ATTR_NODEV)
        };
        mount().map(Self).context("mount the sandbox's disk")
    }
}

impl AsFd for Disk {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

fn open_image(dir: &Path) -> io::Result<File> {
    File::options().read(true).write(true).open(dir.join(IMAGE)).context("open the sandbox's disk")
}

/// A loop device keeps the open file, and with it this lock. So an image is never attached twice, which would wreck it.
fn lock(image: &File) -> io::Result<()> {
    let deadline = Instant::now() + Duration::from_secs(60);
    loop {
        match image.try_lock() {
            Err(fs::TryLockError::WouldBlock) if Instant::now() < deadline => {
                std::thread::sleep(Duration::from_millis(1));
            }
            result => return result.context("wait for the sandbox's disk to be unmounted"),
        }
    }
}
