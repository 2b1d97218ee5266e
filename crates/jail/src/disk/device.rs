use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{CWD, FileType, Mode, makedev, mknodat};

use crate::error::{Context, check};

const LOOP_GET_STATUS64: libc::c_ulong = 0x4c05;
const LOOP_CONFIGURE: libc::c_ulong = 0x4c0a;
const LOOP_CTL_GET_FREE: libc::c_ulong = 0x4c82;
const AUTOCLEAR: u32 = 4;
/// Without it every page is cached twice.
const DIRECT_IO: u32 = 16;

/// `struct loop_info64`.
#[repr(C)]
#[derive(Default)]
struct Info {
    device: u64,
    inode: u64,
    _geometry: [u64; 3],
    _numbers: [u32; 3],
    flags: u32,
    _names_and_key: [u64; 22],
}

/// `struct loop_config`.
#[repr(C)]
#[derive(Default)]
struct Config {
    fd: u32,
    block_size: u32,
    info: Info,
    _reserved: [u64; 8],
}

const _: () = assert!(size_of::<Info>() == 232 && size_of::<Config>() == 304);

/// An open loop device. It detaches itself when it is neither open nor mounted.
pub struct LoopDevice {
    path: PathBuf,
    file: File,
}

impl LoopDevice {
    pub fn attach(image: &File) -> io::Result<Self> {
        // The kernel offers every caller the same free device until one takes it.
        static TURN: parking_lot::Mutex<()> = parking_lot::Mutex::new(());
        let control = open(Path::new("/dev/loop-control")).context("open /dev/loop-control")?;
        let info = Info { flags: AUTOCLEAR | DIRECT_IO, ..Info::default() };
        let config = Config { fd: image.as_raw_fd() as u32, block_size: 4096, info, ..Config::default() };
        // Attaching flushes the image. Doing that first lets flushes overlap, and keeps each turn short.
        image.sync_data()?;
        let _turn = TURN.lock();
        let mut attempts = 0;
        loop {
            // SAFETY: this request takes no argument.
            let number = check(unsafe { libc::ioctl(control.as_raw_fd(), LOOP_CTL_GET_FREE as _) });
            let attached = Self::open_number(number.context("find a free loop device")?).and_then(|device| {
                // SAFETY: this request reads one `loop_config`, which `config` is laid out as.
                check(unsafe { libc::ioctl(device.file.as_raw_fd(), LOOP_CONFIGURE as _, &config) })?;
                Ok(device)
            });
            attempts += 1;
            match attached {
                // Another program took the device first.
                Err(error) if matches!(error.raw_os_error(), Some(libc::EBUSY | libc::ENXIO)) && attempts < 1000 => {}
                result => return result.context("attach a loop device"),
            }
        }
    }

    /// Opens the device at `path`, which must still be attached to `image`.
    pub fn reopen(path: &Path, image: &File) -> io::Result<Self> {
        let (file, image, mut info) = (open(path)?, image.metadata()?, Info::default());
        // SAFETY: this request writes one `loop_info64`, which `info` is laid out as.
        check(unsafe { libc::ioctl(file.as_raw_fd(), LOOP_GET_STATUS64 as _, &mut info) })?;
        if (info.device, info.inode) != (image.dev(), image.ino()) {
            return Err(io::Error::other(format!("{} no longer holds the sandbox's disk", path.display())));
        }
        Ok(Self { path: path.into(), file })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    fn open_number(number: i64) -> io::Result<Self> {
        let path = PathBuf::from(format!("/dev/loop{number}"));
        // A container's /dev is a copy, in which devices made later do not appear.
        if !path.exists() {
            let numbers = std::fs::read_to_string(format!("/sys/block/loop{number}/dev"))?;
            let parsed =
                numbers.trim().split_once(':').and_then(|(a, b)| Some(makedev(a.parse().ok()?, b.parse().ok()?)));
            let device = parsed.ok_or_else(|| io::Error::other("sysfs gives no device number"))?;
            match mknodat(CWD, &path, FileType::BlockDevice, Mode::RUSR | Mode::WUSR, device) {
                Err(rustix::io::Errno::EXIST) => {}
                result => result?,
            }
        }
        Ok(Self { file: open(&path)?, path })
    }
}

fn open(path: &Path) -> io::Result<File> {
    File::options().read(true).write(true).open(path)
}
