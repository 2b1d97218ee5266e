//! The container tier's disks: images for root, and plain folders for any other user.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use stockade_jail::disk::{Blank, Disk, Image};
use stockade_jail::users::USER;
use stockade_jail::{LAYERS, View, Volume};

use super::Container;
use crate::{Disks, Overlay, Visited, WORKSPACE};

const FOLDER: &str = "disk";
/// How many sizes of blank disk stay in memory.
const KEPT_BLANKS: usize = 8;

impl Container {
    /// The image in `dir`, if there is one.
    pub(super) fn stored(&self, dir: &Path) -> io::Result<Option<Image>> {
        let Some(image) = self.host.is_root.then(|| self.shelf.image(dir)).transpose()? else { return Ok(None) };
        Ok(image.exists()?.then_some(image))
    }

    pub(super) fn mounted(&self, dir: &Path) -> io::Result<Option<Disk>> {
        self.stored(dir)?.map_or(Ok(None), |image| Disk::adopt(&image))
    }

    pub(super) fn provide_disk(&self, dir: &Path, mib: u64) -> io::Result<Option<Disk>> {
        if !self.host.is_root {
            return fs::create_dir_all(dir.join(FOLDER)).map(|()| None);
        }
        let image = self.shelf.image(dir)?;
        if image.exists()? { Disk::open(&image) } else { Disk::create(&image, &*self.blank(mib)?) }.map(Some)
    }

    /// Their folder, which is good while the disk is held. The guest sees only what is below each `upper`, so the way
    /// there is not its to change.
    pub(super) fn writable_layers(&self, dir: &Path) -> io::Result<(Option<Disk>, PathBuf)> {
        let disk = self.stored(dir)?.as_ref().map(Disk::reach).transpose()?;
        let top = disk.as_ref().map_or(dir.join(FOLDER), Disk::top);
        Ok((disk, top.join(LAYERS)))
    }

    fn blank(&self, mib: u64) -> io::Result<Arc<Blank>> {
        let kept = self.blanks.lock().get(&mib).cloned();
        let blank = kept.map_or_else(|| Blank::format(mib).map(Arc::new), Ok)?;
        let mut blanks = self.blanks.lock();
        if blanks.insert(mib, blank.clone()).is_none() && blanks.len() > KEPT_BLANKS {
            blanks.clear();
        }
        Ok(blank)
    }
}

impl Disks for Container {
    fn copy_disk(&self, from: &Path, to: &Path) -> io::Result<()> {
        if !self.host.is_root {
            return self.spawner.copy_tree(from.join(FOLDER), to.join(FOLDER));
        }
        let copy = || self.shelf.copy(&self.shelf.image(from)?, &self.shelf.image(to)?);
        let Some(disk) = self.mounted(from)? else { return copy() };
        let copied = disk.freeze().and_then(|()| copy());
        disk.thaw().or_else(|_| disk.thaw()).and(copied)
    }

    fn move_disk(&self, from: &Path, to: &Path) -> io::Result<()> {
        match self.host.is_root {
            true => self.shelf.transfer(&self.shelf.image(from)?, &self.shelf.image(to)?),
            false => fs::rename(from.join(FOLDER), to.join(FOLDER)),
        }
    }

    fn flush_disk(&self, dir: &Path) -> io::Result<()> {
        self.stored(dir)?.iter().try_for_each(Image::flush)?;
        Ok(rustix::fs::syncfs(File::open(dir)?)?)
    }

    fn flush_running(&self, dir: &Path) -> io::Result<()> {
        self.mounted(dir)?.iter().try_for_each(Disk::flush).and_then(|()| self.flush_disk(dir))
    }

    fn disk_bytes(&self, dir: &Path) -> io::Result<u64> {
        match self.stored(dir)? {
            Some(image) => Ok(image.stored_bytes()? + Disk::adopt(&image)?.map_or(Ok(0), |it| it.unwritten_bytes())?),
            None => self.spawner.measure_tree(dir.join(FOLDER)),
        }
    }

    fn disk_pieces(&self, dir: &Path) -> io::Result<u32> {
        self.stored(dir)?.as_ref().map_or(Ok(0), Image::pieces)
    }

    fn join_disk_pieces(&self, dir: &Path, at: u64) -> io::Result<Option<u64>> {
        self.stored(dir)?.map_or(Ok(None), |image| image.join_pieces(at))
    }

    fn create_volume(&self, dir: &Path, mib: u64) -> io::Result<()> {
        let disk = self.host.is_root.then(|| Disk::create(&Image::of(dir), &*self.blank(mib)?)).transpose()?;
        let files = disk.as_ref().map_or(dir.join(FOLDER), Disk::top).join(Volume::FILES);
        fs::create_dir_all(&files)?;
        // Templates differ in their users.
        fs::set_permissions(&files, fs::Permissions::from_mode(0o777))?;
        if let Some(disk) = disk {
            std::os::unix::fs::chown(&files, Some(USER), Some(USER)).and_then(|()| disk.flush())?;
        }
        self.flush_disk(dir)
    }

    fn copy_volume(&self, from: &Path, to: &Path) -> io::Result<()> {
        let _turn = self.mounting.lock();
        self.copy_disk(from, to)
    }

    fn disk_path(&self, dir: &Path, is_volume: bool) -> io::Result<PathBuf> {
        Ok(match (self.host.is_root, is_volume) {
            (false, _) => dir.join(FOLDER),
            (true, true) => Image::of(dir).path().into(),
            (true, false) => self.shelf.image(dir)?.path().into(),
        })
    }

    fn workspace_changed(&self, dir: &Path) -> io::Result<bool> {
        let (_disk, layers) = self.writable_layers(dir)?;
        match fs::read_dir(layers.join(WORKSPACE).join("upper")) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
            written => Ok(!written.is_ok_and(|mut written| written.next().is_none())),
        }
    }

    fn read_disk(&self, dir: &Path, task: String, pipe: OwnedFd) -> io::Result<String> {
        let (_disk, layers) = self.writable_layers(dir)?;
        self.spawner.visit(Visited::Host(File::open(layers)?.into()), task, pipe)
    }

    fn write_disk(&self, dir: &Path, mib: u64, overlay: &Overlay, task: String, pipe: OwnedFd) -> io::Result<String> {
        let mounted = self.provide_disk(dir, mib)?;
        let view = View { base: "/".into(), layers: overlay.layers.clone(), draft: dir.into() };
        let disk = mounted.as_ref().map(|disk| disk.as_fd().try_clone_to_owned()).transpose()?;
        let reply = self.spawner.visit(Visited::Overlay { view, name: overlay.name.clone(), disk }, task, pipe)?;
        mounted.iter().try_for_each(Disk::flush)?;
        drop(mounted);
        self.stored(dir)?.iter().try_for_each(Image::settle).map(|()| reply)
    }

    fn sweep_disks(&self) -> io::Result<()> {
        if !self.host.is_root {
            return Ok(());
        }
        // The last server may have ended while it copied one.
        for volume in fs::read_dir(self.data_dir.join("volumes"))? {
            self.mounted(&volume?.path()).iter().flatten().try_for_each(Disk::thaw)?;
        }
        self.shelf.sweep()
    }
}
