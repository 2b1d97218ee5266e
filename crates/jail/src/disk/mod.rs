//! A sandbox's writable disk: a sparse ext4 image on a loop device. Its size is a hard limit.

mod blank;
mod device;

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

pub use blank::Blank;
use device::LoopDevice;
use parking_lot::Mutex;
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
pub struct Disk {
    mount: OwnedFd,
    image: PathBuf,
    /// ext4's setting for how many free blocks it withholds, and the value last written to it.
    reserve: (PathBuf, Mutex<Option<u64>>),
}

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
    ///
    /// Overlayfs goes read-only if it finds no free block, so ext4 withholds none until [`Self::limit_growth`].
    pub fn open(dir: &Path) -> io::Result<Self> {
        let disk = Self::attach(dir, open_image(dir)?)?;
        let _ = fs::write(&disk.reserve.0, "0");
        Ok(disk)
    }

    /// Gets at the disk of a sandbox that is running, by a second mount of the same filesystem.
    pub fn adopt(dir: &Path) -> io::Result<Self> {
        Self::mount(dir, &LoopDevice::reopen(&fs::read_link(dir.join(DEVICE))?, &open_image(dir)?)?)
    }

    /// Waits until the disk in `dir` is unmounted.
    pub fn settle(dir: &Path) -> io::Result<()> {
        lock(&open_image(dir)?)
    }

    /// Gives up unwritten data, so that unmounting a disk that is about to be deleted does not wait for it.
    pub fn abandon(&self) -> io::Result<()> {
        let usage = fstatvfs(&self.mount)?;
        if usage.f_blocks.saturating_sub(usage.f_bfree) * usage.f_frsize >= WORTH_SKIPPING_FLUSH {
            let root = openat(&self.mount, ".", OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?;
            // SAFETY: this request reads one `u32` through the pointer, which is valid for the call.
            check(unsafe { libc::ioctl(root.as_raw_fd(), EXT4_IOC_SHUTDOWN as _, &SHUTDOWN_WITHOUT_FLUSH) })?;
        }
        Ok(())
    }

    /// About how much the image will grow when what has been written reaches it.
    pub fn unwritten_bytes(&self) -> io::Result<u64> {
        let usage = fstatvfs(&self.mount)?;
        let used = usage.f_blocks.saturating_sub(usage.f_bfree) * usage.f_frsize;
        Ok(used.saturating_sub(fs::metadata(&self.image)?.blocks() * 512))
    }

    /// Limits what more may be written, until the next call, to a share of the host's `room`.
    ///
    /// The disk may grow until it holds four times what the host then has left, so its neighbours keep a fifth.
    pub fn limit_growth(&self, room: u64) -> io::Result<()> {
        let (usage, (setting, written)) = (fstatvfs(&self.mount)?, &self.reserve);
        // ext4's own default, which it needs for extent trees.
        let usual = (usage.f_blocks / 50).min(4096);
        let used = usage.f_blocks.saturating_sub(usage.f_bfree);
        let share = (4 * (room / usage.f_frsize.max(1))).saturating_sub(used) / 5;
        let blocks = usage.f_bfree.saturating_sub(share).max(usual);
        let mut written = written.lock();
        if *written != Some(blocks) {
            fs::write(setting, blocks.to_string()).context(format_args!("write to {}", setting.display()))?;
            *written = Some(blocks);
        }
        Ok(())
    }

    fn attach(dir: &Path, image: File) -> io::Result<Self> {
        lock(&image)?;
        let device = LoopDevice::attach(&image)?;
        let _ = fs::remove_file(dir.join(DEVICE));
        std::os::unix::fs::symlink(device.path(), dir.join(DEVICE))?;
        Self::mount(dir, &device)
    }

    fn mount(dir: &Path, device: &LoopDevice) -> io::Result<Self> {
        let mount = || {
            let context = fsopen("ext4", FsOpenFlags::FSOPEN_CLOEXEC)?;
            fsconfig_set_string(&context, "source", device.path())?;
            for flag in ["noinit_itable", "no_prefetch_block_bitmaps", "discard"] {
                fsconfig_set_flag(&context, flag)?;
            }
            fsconfig_create(&context)?;
            fsmount(&context, FsMountFlags::FSMOUNT_CLOEXEC, MountAttrFlags::MOUNT_ATTR_NODEV)
        };
        let settings = Path::new("/sys/fs/ext4").join(device.path().file_name().unwrap_or_default());
        let reserve = (settings.join("reserved_clusters"), Mutex::default());
        Ok(Self { mount: mount().context("mount the sandbox's disk")?, image: dir.join(IMAGE), reserve })
    }
}

impl AsFd for Disk {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.mount.as_fd()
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
