//! Puts an image that has fallen into pieces together again.
//!
//! A block that is written while a clone shares it moves, and the next clone takes time for each piece. A part is
//! joined by copying it aside and having the kernel share that copy's blocks, which it does only if it finds the two the
//! same while writes wait. So nothing is frozen, and the content is the same at every moment, and after a crash.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;
use std::os::unix::fs::FileExt;

use rustix::fs::{Advice, Mode, OFlags, SeekFrom, seek};
use rustix::io::Errno;

use super::Image;
use crate::error::{Context, check};

const FS_IOC_FSGETXATTR: libc::c_ulong = 0x801c_581f;
const FS_IOC_FIEMAP: libc::c_ulong = 0xc020_660b;
const FIDEDUPERANGE: libc::c_ulong = 0xc018_9436;
const UNWRITTEN: u32 = 0x800;

const BLOCK: u64 = 4096;
/// The disk waits while this much is compared.
const PART: u64 = 16 << 20;
/// A part is joined if that saves so many pieces, and one for each `SMALL_PIECE` bytes that it copies. A write makes
/// two, so joining takes at most 16 times the room of the writes that caused it.
const LEAST_SAVED: u64 = 64;
const SMALL_PIECE: u64 = 32 << 10;
/// A part that is written during each of so many copies is left.
const TRIES: usize = 3;

/// `struct fiemap_extent`.
#[repr(C)]
#[derive(Clone, Copy, Default)]
struct Piece {
    start: u64,
    _physical: u64,
    length: u64,
    _reserved: [u64; 2],
    flags: u32,
    _more: [u32; 3],
}

/// `struct fiemap`, with room for every block of a part.
#[repr(C)]
struct Map {
    start: u64,
    length: u64,
    _flags: u32,
    found: u32,
    room: u32,
    _reserved: u32,
    pieces: [Piece; (PART / BLOCK) as usize],
}

/// `struct file_dedupe_range`, with one target.
#[repr(C)]
#[derive(Default)]
struct Sharing {
    start: u64,
    length: u64,
    targets: u16,
    _reserved: [u16; 3],
    target: i64,
    target_start: u64,
    _shared: u64,
    /// 0 if they were the same, 1 if not, or an error below 0.
    status: i32,
    _more: u32,
}

const _: () = assert!(size_of::<Piece>() == 56 && std::mem::offset_of!(Map, pieces) == 32);
const _: () = assert!(size_of::<Sharing>() == 56 && std::mem::offset_of!(Sharing, target) == 24);

impl Image {
    /// Only XFS counts them. Elsewhere there are none.
    pub fn pieces(&self) -> io::Result<u32> {
        let (file, mut attributes) = (self.open()?, [0u32; 7]);
        // SAFETY: this request writes one `fsxattr`, which is seven words long.
        let asked = unsafe { libc::ioctl(file.as_raw_fd(), FS_IOC_FSGETXATTR as _, &mut attributes) };
        Ok(check(asked).map_or(0, |_| attributes[2]))
    }

    /// Joins the first part from `at` on that is worth it, and gives where the next begins.
    pub fn join_pieces(&self, mut at: u64) -> io::Result<Option<u64>> {
        let image = self.open()?;
        while let Some(data) = next_data(&image, at)? {
            at = data / PART * PART;
            if is_worth_joining(&written(&image, at)?) {
                let joined = (0..TRIES).map(|_| self.join(&image, at)).find(|it| !matches!(it, Ok(false)));
                // What was read is of no use to a loop device.
                rustix::fs::fadvise(&image, at, None, Advice::DontNeed)?;
                return joined.transpose().map(|_| Some(at + PART));
            }
            at += PART;
        }
        Ok(None)
    }

    /// Says whether it did. It does not if the part was written meanwhile.
    fn join(&self, image: &File, at: u64) -> io::Result<bool> {
        let (folder, flags) = (self.path.with_file_name("."), OFlags::TMPFILE | OFlags::RDWR | OFlags::CLOEXEC);
        let (copy, mut bytes) = (File::from(rustix::fs::open(folder, flags, Mode::RUSR)?), vec![0; 256 << 10]);
        let end = (at + PART).min(image.metadata()?.len());
        let mut from = at;
        // What is copied goes by where the data is, and not by the map, which is only advice.
        while let Some(start) = next_data(image, from)?.filter(|start| *start < end) {
            from = seek(image, SeekFrom::Hole(start))?.min(end);
            for offset in (start..from).step_by(bytes.len()) {
                let length = bytes.len().min((from - offset) as usize);
                image.read_exact_at(&mut bytes[..length], offset)?;
                copy.write_all_at(&bytes[..length], offset - at)?;
            }
        }
        copy.set_len(end - at).and_then(|()| copy.sync_data())?;
        share(&copy, image, at..end).context("join the disk's pieces")
    }
}

/// Gives that `part` of the image the blocks of `copy`, if it has the same bytes. Says whether it has.
fn share(copy: &File, image: &File, part: Range<u64>) -> io::Result<bool> {
    let (length, target) = (part.end - part.start, image.as_raw_fd().into());
    let mut sharing = Sharing { length, targets: 1, target, target_start: part.start, ..Sharing::default() };
    // SAFETY: this request reads and writes a `file_dedupe_range` with as many targets as it says.
    check(unsafe { libc::ioctl(copy.as_raw_fd(), FIDEDUPERANGE as _, &mut sharing) })?;
    match sharing.status {
        error @ ..0 => Err(io::Error::from_raw_os_error(-error)),
        status => Ok(status == 0),
    }
}

fn next_data(image: &File, from: u64) -> io::Result<Option<u64>> {
    match seek(image, SeekFrom::Data(from)) {
        Err(Errno::NXIO) => Ok(None),
        found => Ok(Some(found?)),
    }
}

/// The pieces of the part that begins at `at`, in order.
fn written(image: &File, at: u64) -> io::Result<Vec<Range<u64>>> {
    let pieces = [Piece::default(); (PART / BLOCK) as usize];
    let mut map = Map { start: at, length: PART, _flags: 0, found: 0, room: pieces.len() as u32, _reserved: 0, pieces };
    // SAFETY: this request reads a `fiemap`, and writes that and as many pieces as it says there is room for.
    check(unsafe { libc::ioctl(image.as_raw_fd(), FS_IOC_FIEMAP as _, &mut map) })?;
    let found = map.pieces.iter().take(map.found as usize).filter(|it| it.flags & UNWRITTEN == 0);
    Ok(found.map(|it| it.start.max(at)..(it.start + it.length).min(at + PART)).collect())
}

/// Holes stay holes, so only pieces that touch become one.
fn is_worth_joining(pieces: &[Range<u64>]) -> bool {
    let saved = pieces.windows(2).filter(|pair| pair[0].end == pair[1].start).count() as u64;
    saved >= LEAST_SAVED && saved * SMALL_PIECE >= pieces.iter().map(|it| it.end.saturating_sub(it.start)).sum()
}
