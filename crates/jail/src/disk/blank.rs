use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::process::Stdio;

use rustix::fs::{MemfdFlags, SeekFrom, memfd_create, seek};
use rustix::io::Errno;

use crate::Context;

const BLOCK: usize = 4096;

/// A freshly formatted ext4 image, as the few blocks of it that are not zero. Writing them is far quicker than `mkfs`.
pub struct Blank {
    size: u64,
    extents: Vec<(u64, Vec<u8>)>,
}

impl Blank {
    pub fn format(mib: u64) -> io::Result<Self> {
        let image = File::from(memfd_create("blank", MemfdFlags::CLOEXEC)?);
        image.set_len(mib << 20)?;
        let options = "lazy_itable_init=1,lazy_journal_init=1,num_backup_sb=0";
        // e2fsprogs before 1.47 does not know the last option, which only saves work.
        mkfs(&image, mib, &format!("{options},assume_storage_prezeroed=1")).or_else(|_| mkfs(&image, mib, options))?;

        let mut extents: Vec<(u64, Vec<u8>)> = Vec::new();
        let (mut at, mut block) = (0, [0; BLOCK]);
        loop {
            at = match seek(&image, SeekFrom::Data(at)) {
                Err(Errno::NXIO) => return Ok(Self { size: mib << 20, extents }),
                found => found?,
            };
            image.read_exact_at(&mut block, at)?;
            match extents.last_mut() {
                _ if block == [0; BLOCK] => {}
                Some((start, bytes)) if *start + bytes.len() as u64 == at => bytes.extend_from_slice(&block),
                _ => extents.push((at, block.to_vec())),
            }
            at += BLOCK as u64;
        }
    }

    pub(super) fn write_to(&self, image: &File) -> io::Result<()> {
        image.set_len(self.size)?;
        self.extents.iter().try_for_each(|(at, bytes)| image.write_all_at(bytes, *at))
    }
}

fn mkfs(image: &File, mib: u64, extended: &str) -> io::Result<()> {
    let journal_mib = (mib / 16).clamp(4, 16);
    let output = super::tool("mkfs.ext4")
        .args(["-q", "-F", "-m0", "-b4096", "-I256", "-O", "^resize_inode,sparse_super2", "-E", extended])
        .args(["-J", &format!("size={journal_mib}"), "/proc/self/fd/0"])
        .stdin(Stdio::from(image.try_clone()?))
        .output()
        .context("run mkfs.ext4")?;
    if output.status.success() {
        return Ok(());
    }
    Err(io::Error::other(format!("mkfs.ext4 failed: {}", String::from_utf8_lossy(&output.stderr).trim())))
}
