//! Lists what belongs in a workspace: what git does not ignore, and the history.

use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::fs::{self, Metadata};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use ignore::WalkBuilder;
use ignore::gitignore::GitignoreBuilder;
use serde::{Deserialize, Serialize};
use stockade_dockerfile::Ignore;

/// A file changed this recently could change again without its times showing it.
const SETTLED_AFTER_S: i64 = 2;

/// By path below the folder, so a folder comes before what is in it.
pub type Listing = BTreeMap<PathBuf, Stamp>;

/// Differs whenever the entry may have changed.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stamp {
    pub mode: u32,
    pub is_folder: bool,
    /// Inode, size, and the times of the last write and change. Absent for a file that has not settled.
    identity: Option<[i64; 6]>,
}

impl Stamp {
    fn of(entry: &Metadata, now: i64) -> Self {
        let identity = match entry.is_dir() {
            true => Some([0; 6]),
            false if entry.ctime() + SETTLED_AFTER_S >= now => None,
            false => Some([
                entry.ino() as i64,
                entry.len() as i64,
                entry.mtime(),
                entry.mtime_nsec(),
                entry.ctime(),
                entry.ctime_nsec(),
            ]),
        };
        Self { mode: entry.mode(), is_folder: entry.is_dir(), identity }
    }

    pub fn is_unchanged_since(&self, before: &Self) -> bool {
        self == before && self.identity.is_some()
    }
}

struct Scan<'a> {
    root: &'a Path,
    private: Option<PathBuf>,
    now: i64,
    listing: Listing,
}

/// The `private` folder is left out. Sockets, FIFOs and devices are too.
pub fn scan(root: &Path, include: &[String], private: Option<PathBuf>) -> io::Result<Listing> {
    let mut scan = Scan::new(root, private)?;
    // Rules from above count only within a repository. Outside one, the folder's own .gitignore files still do.
    let in_repository = root.ancestors().any(|folder| folder.join(".git").exists());
    let mut visible = scan.walker(root);
    visible.git_ignore(true).git_exclude(true).git_global(true).parents(in_repository).require_git(in_repository);
    scan.add_all(&visible, |_| true)?;

    let histories: Vec<PathBuf> =
        scan.listing.keys().filter(|path| path.ends_with(".git")).map(|path| root.join(path)).collect();
    for history in histories.iter().filter(|path| fs::symlink_metadata(path).is_ok_and(|it| it.is_dir())) {
        scan.add_all(&scan.walker(history), |_| true)?;
    }
    let checkouts = histories.iter().filter_map(|history| history.parent()).filter(|folder| *folder != root);
    for checkout in checkouts.chain(in_repository.then_some(root)) {
        tracked_but_ignored(checkout).iter().try_for_each(|path| scan.add(path))?;
    }
    if !include.is_empty() {
        let mut patterns = GitignoreBuilder::new(root);
        for pattern in include {
            patterns
                .add_line(None, pattern.strip_prefix('.').filter(|rest| rest.starts_with('/')).unwrap_or(pattern))
                .map_err(io::Error::other)?;
        }
        let patterns = patterns.build().map_err(io::Error::other)?;
        scan.add_all(&scan.walker(root), |path| patterns.matched_path_or_any_parents(path, path.is_dir()).is_ignore())?;
    }
    Ok(scan.listing)
}

/// What a build's context has.
pub fn context(root: &Path, ignore: &Ignore, private: Option<PathBuf>) -> io::Result<Listing> {
    let (mut scan, mut pending) = (Scan::new(root, private)?, vec![root.to_owned()]);
    while let Some(folder) = pending.pop() {
        let named = |error: io::Error| io::Error::new(error.kind(), format!("{}: {error}", folder.display()));
        for entry in fs::read_dir(&folder).map_err(named)? {
            let (path, is_folder) = entry.and_then(|it| Ok((it.path(), it.file_type()?.is_dir())))?;
            let name = path.strip_prefix(root).unwrap_or(&path).to_string_lossy();
            if scan.private.as_ref() == Some(&path) {
                continue;
            } else if !ignore.excludes(&name) {
                scan.add(&path)?;
            } else if !ignore.may_include_below(&name) {
                continue;
            }
            pending.extend(is_folder.then_some(path));
        }
    }
    Ok(scan.listing)
}

impl<'a> Scan<'a> {
    fn new(root: &'a Path, private: Option<PathBuf>) -> io::Result<Self> {
        if !root.is_dir() {
            return Err(io::Error::other(format!("{} is not a folder", root.display())));
        }
        let now = std::time::UNIX_EPOCH.elapsed().map_or(0, |elapsed| elapsed.as_secs() as i64);
        Ok(Self { root, private, now, listing: Listing::new() })
    }

    fn walker(&self, top: &Path) -> WalkBuilder {
        let (mut walker, private) = (WalkBuilder::new(top), self.private.clone());
        walker.standard_filters(false).filter_entry(move |entry| private.as_deref() != Some(entry.path()));
        walker
    }

    fn add_all(&mut self, walker: &WalkBuilder, wanted: impl Fn(&Path) -> bool) -> io::Result<()> {
        for entry in walker.build() {
            match entry {
                Ok(entry) if entry.depth() > 0 && wanted(entry.path()) => self.add(entry.path())?,
                Err(error) if error.io_error().is_some_and(|it| it.kind() != io::ErrorKind::NotFound) => {
                    return Err(io::Error::other(error));
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// Adds an entry with its folders, unless it has vanished or the way to it leads through a symlink.
    fn add(&mut self, path: &Path) -> io::Result<()> {
        let Some(name) = path.strip_prefix(self.root).ok().filter(|name| name.file_name().is_some()) else {
            return Ok(());
        };
        if self.listing.contains_key(name) {
            return Ok(());
        }
        if let Some(parent) = name.parent().filter(|parent| parent.file_name().is_some()) {
            self.add(&self.root.join(parent))?;
            if !self.listing.get(parent).is_some_and(|stamp| stamp.is_folder) {
                return Ok(());
            }
        }
        match fs::symlink_metadata(path) {
            Ok(entry) if entry.is_file() || entry.is_dir() || entry.is_symlink() => {
                self.listing.insert(name.into(), Stamp::of(&entry, self.now));
            }
            Err(error) if error.kind() != io::ErrorKind::NotFound => {
                return Err(io::Error::new(error.kind(), format!("{}: {error}", path.display())));
            }
            _ => {}
        }
        Ok(())
    }
}

/// Git does not ignore a file that it tracks, whatever the patterns say. Without git there is no telling.
fn tracked_but_ignored(checkout: &Path) -> Vec<PathBuf> {
    let output = Command::new("git")
        .args(["-c", "core.fsmonitor=false", "ls-files", "-z", "--cached", "--ignored", "--exclude-standard"])
        .current_dir(checkout)
        .stdin(Stdio::null())
        .output();
    let names = output.map(|output| output.stdout).unwrap_or_default();
    names
        .split(|&byte| byte == 0)
        .filter(|name| !name.is_empty())
        .map(|name| checkout.join(OsStr::from_bytes(name)))
        .collect()
}
