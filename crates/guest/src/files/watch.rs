//! Reports changes, from inotify.

use std::collections::HashMap;
use std::ffi::{OsStr, OsString};
use std::mem::MaybeUninit;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::io::Errno;
use stockade_archive::{DRAFT_PREFIX, NEW_DRAFT_SUFFIX};
use stockade_wire::files::{Change, ChangeKind};
use stockade_wire::{Failure, FailureKind};

use super::walk::Walk;
use super::{Result, failed, reply, shown};
use crate::user::Names;

/// The two halves of a rename come together. A first half that stays alone this long has left the watched folders.
const SECOND_HALF: Timespec = Timespec { tv_sec: 0, tv_nsec: 20_000_000 };

struct Watcher<'a> {
    inotify: &'a OwnedFd,
    folders: HashMap<i32, PathBuf>,
    recursive: bool,
    /// For a watch that gives details.
    names: Option<Names>,
    /// A file is watched through its folder, so that it may be replaced.
    only: Option<OsString>,
    /// The first half of a rename, and its cookie.
    leaving: Option<(u32, PathBuf)>,
}

pub fn watch(path: &Path, recursive: bool, detailed: bool, opened: impl Fn()) -> Result {
    let is_folder = fs::metadata(path).map_err(failed("watch", path))?.is_dir();
    let inotify = inotify::init(CreateFlags::CLOEXEC).map_err(|_| exhausted())?;
    let (folder, only) = if is_folder { (path.into(), None) } else { (path.with_file_name("."), path.file_name()) };
    let (recursive, only) = (recursive && is_folder, only.map(OsString::from));
    let mut watcher = Watcher {
        inotify: &inotify,
        folders: HashMap::new(),
        recursive,
        names: detailed.then(Names::read),
        only,
        leaving: None,
    };
    let top = watcher.add(&super::itself(&folder), WatchFlags::MOVE_SELF).map_err(failed("watch", path))?;
    watcher.add_below(&folder, false)?;
    opened();

    let mut buffer = [MaybeUninit::uninit(); 16 * 1024];
    let mut events = inotify::Reader::new(&inotify, &mut buffer);
    loop {
        let is_quiet = || poll(&mut [PollFd::new(&inotify, PollFlags::IN)], Some(&SECOND_HALF)) == Ok(0);
        if watcher.leaving.is_some() && events.is_buffer_empty() && is_quiet() {
            watcher.give_up_rename()?;
        }
        let event = events.next().map_err(failed("watch", path))?;
        let flags = event.events();
        if watcher.leaving.as_ref().is_some_and(|(cookie, _)| *cookie != event.cookie()) {
            watcher.give_up_rename()?;
        }
        if flags.contains(ReadFlags::QUEUE_OVERFLOW) {
            tell(ChangeKind::Overflow, path)?;
            watcher.add_below(&folder, false)?;
        } else if event.wd() == top && flags.intersects(ReadFlags::IGNORED | ReadFlags::MOVE_SELF) {
            return if is_folder { tell(ChangeKind::Remove, path) } else { Ok(()) };
        } else if flags.contains(ReadFlags::IGNORED) {
            watcher.folders.remove(&event.wd());
        } else if let (Some(folder), Some(name)) = (watcher.folders.get(&event.wd()), event.file_name()) {
            watcher.handle(folder.join(OsStr::from_bytes(name.to_bytes())), flags, event.cookie())?;
        }
    }
}

impl Watcher<'_> {
    fn add(&mut self, folder: &Path, extra: WatchFlags) -> io::Result<i32> {
        let changes =
            WatchFlags::CREATE | WatchFlags::MODIFY | WatchFlags::DELETE | WatchFlags::MOVE | WatchFlags::ATTRIB;
        let watch =
            inotify::add_watch(self.inotify, folder, changes | WatchFlags::ONLYDIR | WatchFlags::EXCL_UNLINK | extra)?;
        self.folders.insert(watch, folder.into());
        Ok(watch)
    }

    /// Says whether it is now watched. One that has gone, or is closed to the user, is passed over.
    fn add_inner(&mut self, folder: &Path) -> Result<bool> {
        match self.add(folder, WatchFlags::DONT_FOLLOW) {
            Err(error) if error.raw_os_error() == Some(Errno::NOSPC.raw_os_error()) => Err(exhausted()),
            added => Ok(added.is_ok()),
        }
    }

    /// A new folder may have content before it has a watch.
    fn add_below(&mut self, folder: &Path, is_new: bool) -> Result {
        let Some(mut walk) = self.recursive.then(|| Walk::below(folder).ok()).flatten() else { return Ok(()) };
        while let Some(found) = walk.next() {
            if is_new {
                self.report(ChangeKind::Create, &found.path, None)?;
            }
            if found.kind.is_dir() && self.add_inner(&found.path)? {
                walk.enter(&found);
            }
        }
        Ok(())
    }

    fn handle(&mut self, path: PathBuf, flags: ReadFlags, cookie: u32) -> Result {
        if flags.contains(ReadFlags::MOVED_FROM) {
            self.leaving = Some((cookie, path));
            return Ok(());
        }
        let from = self.leaving.take().map(|(_, from)| from);
        let arrives = flags.intersects(ReadFlags::CREATE | ReadFlags::MOVED_TO);
        match &from {
            // An atomic write is reported as a plain one would be.
            Some(draft) if is_draft(draft) => {
                if draft.as_os_str().as_bytes().ends_with(NEW_DRAFT_SUFFIX.as_bytes()) {
                    self.report(ChangeKind::Create, &path, None)?;
                    if self.names.is_some() {
                        self.report(ChangeKind::Attributes, &path, None)?;
                    }
                }
                self.report(ChangeKind::Write, &path, None)?;
            }
            Some(from) => self.report(ChangeKind::Rename, &path, Some(from))?,
            None if arrives => self.report(ChangeKind::Create, &path, None)?,
            None if flags.contains(ReadFlags::DELETE) => self.report(ChangeKind::Remove, &path, None)?,
            None if flags.contains(ReadFlags::MODIFY) => self.report(ChangeKind::Write, &path, None)?,
            None => self.report(ChangeKind::Attributes, &path, None)?,
        }
        // For a renamed folder, this gives the watches that exist their new paths.
        if arrives && flags.contains(ReadFlags::ISDIR) && self.recursive && !is_draft(&path) && self.add_inner(&path)? {
            self.add_below(&path, from.as_deref().is_none_or(is_draft))?;
        }
        Ok(())
    }

    fn give_up_rename(&mut self) -> Result {
        let Some((_, path)) = self.leaving.take() else { return Ok(()) };
        for (watch, _) in self.folders.extract_if(|_, folder| folder.starts_with(&path)) {
            let _ = inotify::remove_watch(self.inotify, watch);
        }
        self.report(ChangeKind::Remove, &path, None)
    }

    fn report(&self, kind: ChangeKind, path: &Path, from: Option<&Path>) -> Result {
        let is_wanted = |path: &Path| self.only.as_ref().is_none_or(|only| path.file_name() == Some(only));
        if !is_draft(path) && (is_wanted(path) || from.is_some_and(is_wanted)) {
            let details = self.names.as_ref().and_then(|names| super::details::describe(path, names).ok());
            reply(&Change { kind, path: shown(path), from: from.map(shown), details })
        } else {
            Ok(())
        }
    }
}

fn tell(kind: ChangeKind, path: &Path) -> Result {
    reply(&Change { kind, path: shown(path), from: None, details: None })
}

fn is_draft(path: &Path) -> bool {
    path.file_name().is_some_and(|name| name.as_bytes().starts_with(DRAFT_PREFIX.as_bytes()))
}

fn exhausted() -> Failure {
    Failure::new(
        FailureKind::TooLarge,
        "the kernel's limit on watched folders or on watchers (`fs.inotify`) is reached",
    )
}
