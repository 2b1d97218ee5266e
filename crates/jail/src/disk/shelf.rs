//! Keeps disk images where they can be cloned by reflink: in their own folders if the data directory has reflinks, else
//! in one XFS filesystem on a loop device. Where that cannot be made either, a clone is a sparse copy.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};

use parking_lot::Mutex;
use rustix::fs::{Mode, OFlags, SeekFrom, copy_file_range, ioctl_ficlone, seek};
use rustix::io::Errno;

use super::{Image, mount, tool};
use crate::Context;

const DIR: &str = "shelf";
/// On a smaller disk, the 64 MiB of XFS's log would be missed.
const SMALLEST_HOST: u64 = 1 << 30;
/// ext4 has no larger file.
const LARGEST: u64 = 15 << 40;
/// Removing more than this is worth a flush, without which XFS gives the host its blocks back only half a minute later.
const WORTH_A_FLUSH: u64 = 16 << 20;

pub struct Shelf {
    data_dir: PathBuf,
    /// Decided at the first use.
    mount: Mutex<Option<Option<OwnedFd>>>,
}

impl Shelf {
    pub fn new(data_dir: &Path) -> Self {
        Self { data_dir: data_dir.into(), mount: Mutex::default() }
    }

    /// Whether a new image can be cloned by reflink, as far as can be told without making anything.
    pub fn can_clone(&self) -> bool {
        self.data_dir.join(DIR).exists()
            || self.has_reflinks()
            || self.size().is_some() && tool("mkfs.xfs").arg("-V").output().is_ok()
    }

    /// `dir` is two levels below the data directory.
    pub fn image(&self, dir: &Path) -> io::Result<Image> {
        let own = Image::of(dir);
        let Some(top) = own.exists().and_then(|is_own| if is_own { Ok(None) } else { self.top() })? else {
            return Ok(own);
        };
        let name = dir.strip_prefix(&self.data_dir).map_err(io::Error::other)?.to_string_lossy().replace('/', ".");
        Ok(Image { path: top.join(name + ".img"), ..own })
    }

    /// Puts a copy of `from`, which nothing may be writing to, in the place of `to`, all at once.
    pub fn copy(&self, from: &Image, to: &Image) -> io::Result<()> {
        let draft = to.path.with_extension("new");
        let copy = || {
            let (source, copy) = (from.open()?, File::create(&draft)?);
            match ioctl_ficlone(&copy, &source) {
                Err(Errno::XDEV | Errno::OPNOTSUPP | Errno::INVAL) => copy_sparse(&source, &copy)?,
                cloned => cloned?,
            }
            // An image that it replaces must not go before this one is safe.
            to.exists()?.then(|| copy.sync_all()).transpose()?;
            fs::rename(&draft, &to.path)
        };
        copy().inspect_err(|_| drop(fs::remove_file(&draft))).context("copy the disk")
    }

    /// For an image that is never used again where it is.
    pub fn transfer(&self, from: &Image, to: &Image) -> io::Result<()> {
        fs::rename(&from.path, &to.path).or_else(|_| self.copy(from, to))
    }

    pub fn remove(&self, image: &Image) -> io::Result<()> {
        let Ok(bytes) = image.stored_bytes() else { return Ok(()) };
        let file = image.open()?;
        fs::remove_file(&image.path)?;
        if let Some(top) = self.top()?.filter(|top| bytes > WORTH_A_FLUSH && image.path.starts_with(top)) {
            // Its blocks are freed when the last of those who have it open lets go.
            let _ = super::lock(&file).and_then(|()| file.set_len(0));
            let _ = File::open(top).map(rustix::fs::syncfs);
        }
        Ok(())
    }

    /// Removes unfinished copies, and images whose folders are gone. Nothing else may be using the shelf.
    pub fn sweep(&self) -> io::Result<()> {
        let Some(top) = self.data_dir.join(DIR).exists().then(|| self.top()).transpose()?.flatten() else {
            return Ok(());
        };
        for entry in fs::read_dir(top)? {
            let path = entry?.path();
            let dir = self.data_dir.join(path.file_stem().unwrap_or_default().to_string_lossy().replace('.', "/"));
            if path.extension().is_some_and(|it| it == "new") || !dir.try_exists()? {
                fs::remove_file(path)?;
            }
        }
        Ok(())
    }

    fn top(&self) -> io::Result<Option<PathBuf>> {
        let mut mount = self.mount.lock();
        if mount.is_none() {
            *mount = Some(self.provide().context("mount the filesystem that holds the sandboxes' disks")?);
        }
        Ok(mount.iter().flatten().next().map(|mount| format!("/proc/self/fd/{}", mount.as_raw_fd()).into()))
    }

    fn provide(&self) -> io::Result<Option<OwnedFd>> {
        let (dir, draft) = (self.data_dir.join(DIR), self.data_dir.join(DIR).with_extension("new"));
        let mount = |dir: &Path| {
            let image = Image::of(dir);
            // Running sandboxes keep it mounted from one server to the next.
            let device = image.device().or_else(|_| image.attach(image.open()?))?;
            mount("xfs", &device, &["discard", "nouuid", "logbsize=256k"])
        };
        if dir.try_exists()? {
            return mount(&dir).map(Some);
        }
        let Some(size) = self.size().filter(|_| !self.has_reflinks()) else { return Ok(None) };
        let _ = fs::remove_dir_all(&draft);
        let Ok(mounted) = format(&draft, size).and_then(|()| mount(&draft)) else {
            let _ = fs::remove_dir_all(&draft);
            return Ok(None);
        };
        fs::rename(&draft, &dir)?;
        File::open(&self.data_dir)?.sync_all().map(|()| Some(mounted))
    }

    /// It is sparse, and has room for the host's disk to grow.
    fn size(&self) -> Option<u64> {
        let host = rustix::fs::statvfs(&self.data_dir).map(|disk| disk.f_blocks * disk.f_frsize).ok()?;
        (host >= SMALLEST_HOST).then(|| host.saturating_mul(4).min(LARGEST) >> 20 << 20)
    }

    fn has_reflinks(&self) -> bool {
        let open = || rustix::fs::open(&self.data_dir, OFlags::TMPFILE | OFlags::RDWR | OFlags::CLOEXEC, Mode::RUSR);
        open().and_then(|one| ioctl_ficlone(one, open()?)).is_ok()
    }
}

fn format(dir: &Path, size: u64) -> io::Result<()> {
    let image = Image::of(dir);
    fs::create_dir(dir).and_then(|()| File::create_new(&image.path)?.set_len(size))?;
    let options = ["-q", "-K", "-m", "reflink=1,rmapbt=0", "-s", "size=4096", "-l", "size=64m", "-d", "agcount=16"];
    match tool("mkfs.xfs").args(options).arg(&image.path).output()?.status.success() {
        true => image.flush(),
        false => Err(io::Error::other("mkfs.xfs failed")),
    }
}

/// Holes stay holes.
pub(crate) fn copy_sparse(from: &File, to: &File) -> io::Result<()> {
    let mut at = 0;
    loop {
        at = match seek(from, SeekFrom::Data(at)) {
            Err(Errno::NXIO) => return to.set_len(from.metadata()?.len()),
            found => found?,
        };
        let end = seek(from, SeekFrom::Hole(at))?;
        while at < end {
            let (mut read_at, mut write_at) = (at, at);
            at += match copy_file_range(from, Some(&mut read_at), to, Some(&mut write_at), (end - at) as usize) {
                Ok(0) => return Err(io::ErrorKind::UnexpectedEof.into()),
                Ok(count) => count as u64,
                Err(Errno::XDEV | Errno::OPNOTSUPP | Errno::INVAL) => {
                    seek(from, SeekFrom::Start(at)).and_then(|_| seek(to, SeekFrom::Start(at)))?;
                    io::copy(&mut io::Read::take(from, end - at), &mut &*to)?.max(1)
                }
                Err(error) => return Err(error.into()),
            };
        }
    }
}
