//! Saved memory: a folder beside a sandbox's or a snapshot's disk, which is good only while that disk is unchanged.
//!
//! Its files never change, so copies are hard links. Only a jail reads them.

use std::fs::{self, File};
use std::io::{self, Read};
use std::net::Shutdown;
use std::path::{Path, PathBuf};

use stockade_wire::nest::SAVE;

use super::{OUTPUT, ask};
use crate::remove_tree;

pub const FOLDER: &str = "memory";
/// Its text starts with the format's version.
const FINGERPRINT: &str = "fingerprint";
const MAX_FILES: usize = 16;

/// Saves a running sandbox's memory.
pub struct Saver {
    pub(crate) dir: PathBuf,
    pub(crate) fingerprint: String,
}

impl Saver {
    /// Puts it in `to`, and does `meanwhile` before the sandbox goes on. Gives why it could not, if the sandbox lives.
    pub fn save(&self, to: &Path, meanwhile: impl FnOnce() -> io::Result<()>) -> io::Result<Option<io::Error>> {
        let mut monitor = match clear_output(&self.dir).and_then(|()| ask(&self.dir, SAVE)) {
            Ok(monitor) => monitor,
            Err(error) if super::last_words(&self.dir).is_ok() => return Err(error),
            Err(obstacle) => return clear_output(&self.dir).and_then(|()| meanwhile()).map(|()| Some(obstacle)),
        };
        let draft = to.join("memory.draft");
        let saved = meanwhile().and_then(|()| remove_tree(&draft)).and_then(|()| fs::create_dir(&draft));
        let saved = saved.and_then(|()| link_files(&self.dir.join(OUTPUT), &draft));
        let saved = saved.and_then(|()| File::create_new(draft.join(FINGERPRINT)).map(drop));
        let saved = saved.and_then(|()| fs::write(draft.join(FINGERPRINT), format!("1 {}", self.fingerprint)));
        if monitor.shutdown(Shutdown::Write).and_then(|()| monitor.read_exact(&mut [0])).is_err() {
            return Err(io::Error::other(format!(
                "it did not go on: {:?}",
                super::last_words(&self.dir).unwrap_or_default()
            )));
        }
        saved.and(clear_output(&self.dir)).and_then(|()| fs::rename(draft, to.join(FOLDER))).map(|()| None)
    }
}

pub fn exists(dir: &Path) -> bool {
    dir.join(FOLDER).exists()
}

pub fn bytes(dir: &Path) -> u64 {
    fs::read_dir(dir.join(FOLDER))
        .into_iter()
        .flatten()
        .filter_map(|entry| Some(entry.ok()?.metadata().ok()?.len()))
        .sum()
}

/// Says whether there was any.
pub fn copy(from: &Path, to: &Path) -> io::Result<bool> {
    if !exists(from) {
        return Ok(false);
    }
    let draft = to.join("memory.draft");
    remove_tree(&draft).and_then(|()| fs::create_dir(&draft)).and_then(|()| link_files(&from.join(FOLDER), &draft))?;
    fs::rename(draft, to.join(FOLDER)).map(|()| true)
}

/// Comes before anything changes the disk, and outlasts a power cut.
pub fn discard(dir: &Path) -> io::Result<()> {
    take(dir, "").and_then(|_| remove_tree(&taken(dir)))
}

pub(super) fn taken(dir: &Path) -> PathBuf {
    dir.join("memory.taken")
}

/// Moves it to [`taken`], and says whether it fits.
pub(super) fn take(dir: &Path, fingerprint: &str) -> io::Result<bool> {
    if !exists(dir) {
        return Ok(false);
    }
    remove_tree(&taken(dir))
        .and_then(|()| fs::rename(dir.join(FOLDER), taken(dir)))
        .and_then(|()| File::open(dir)?.sync_all())?;
    Ok(fs::read_to_string(taken(dir).join(FINGERPRINT)).is_ok_and(|text| text == format!("1 {fingerprint}")))
}

/// A jail wrote them, so each is looked at only once the jail cannot change what it is.
pub(super) fn link_files(from: &Path, to: &Path) -> io::Result<()> {
    for (count, entry) in fs::read_dir(from)?.enumerate() {
        let name = entry?.file_name();
        fs::hard_link(from.join(&name), to.join(&name))?;
        if count >= MAX_FILES || !to.join(name).symlink_metadata()?.is_file() {
            return Err(io::Error::other("the saved memory is not a few plain files"));
        }
    }
    Ok(())
}

pub(super) fn clear_output(dir: &Path) -> io::Result<()> {
    fs::read_dir(dir.join(OUTPUT))?.try_for_each(|entry| fs::remove_file(entry?.path()))
}
