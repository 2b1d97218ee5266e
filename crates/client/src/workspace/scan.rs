//! Lists what belongs in a workspace: what git does not ignore, and the history.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::fs::{self, Metadata};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use ignore::gitignore::GitignoreBuilder;
use ignore::{DirEntry, WalkBuilder, WalkState};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use stockade_dockerfile::Ignore;

/// A file changed this recently could change again without its times showing it.
const SETTLED_AFTER_S: i64 = 2;

/// By path below the folder, so a folder comes before what is in it.
pub type Listing = BTreeMap<OsString, Stamp>;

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
        self == before && self.is_settled()
    }

    pub fn is_settled(&self) -> bool {
        self.identity.is_some()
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
    let mut visible = scan.walker(root, true);
    visible.git_ignore(true).git_exclude(true).git_global(true).parents(in_repository).require_git(in_repository);
    let (entries, mut tracked) = std::thread::scope(|scope| {
        let tracked = scope.spawn(|| if in_repository { tracked_but_ignored(root) } else { Vec::new() });
        (scan.gather(&visible), tracked.join().unwrap_or_default())
    });
    let mut entries = entries?;
    let is_history =
        |name: &OsStr| name.as_bytes().strip_suffix(b".git").is_some_and(|it| it.is_empty() || it.ends_with(b"/"));
    let histories: Vec<_> =
        entries.iter().filter(|(name, _)| is_history(name)).map(|(name, it)| (root.join(name), it.is_folder)).collect();
    for (history, is_folder) in histories {
        entries.extend(is_folder.then(|| scan.gather(&scan.walker(&history, false))).transpose()?.unwrap_or_default());
        tracked
            .extend(history.parent().filter(|checkout| *checkout != root).map(tracked_but_ignored).unwrap_or_default());
    }
    scan.listing = entries.into_iter().collect();
    tracked.iter().try_for_each(|path| scan.add(path))?;
    if !include.is_empty() {
        let mut patterns = GitignoreBuilder::new(root);
        for pattern in include {
            patterns
                .add_line(None, pattern.strip_prefix('.').filter(|rest| rest.starts_with('/')).unwrap_or(pattern))
                .map_err(io::Error::other)?;
        }
        let patterns = patterns.build().map_err(io::Error::other)?;
        let all = scan.gather(&scan.walker(root, false))?.into_iter().map(|(name, stamp)| (root.join(name), stamp));
        for (path, _) in
            all.filter(|(path, stamp)| patterns.matched_path_or_any_parents(path, stamp.is_folder).is_ignore())
        {
            scan.add(&path)?;
        }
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

    fn walker(&self, top: &Path, skips_histories: bool) -> WalkBuilder {
        let (mut walker, private) = (WalkBuilder::new(top), self.private.clone().map(PathBuf::into_os_string));
        walker.standard_filters(false).filter_entry(move |entry| {
            let is_of_history = || {
                entry.depth() > 1
                    && entry.path().parent().is_some_and(|folder| folder.as_os_str().as_bytes().ends_with(b"/.git"))
            };
            private.as_deref() != Some(entry.path().as_os_str()) && !(skips_histories && is_of_history())
        });
        walker
    }

    /// In any order, and on several threads.
    fn gather(&self, walker: &WalkBuilder) -> io::Result<Vec<(OsString, Stamp)>> {
        let (found, failure) = (Mutex::new(Vec::new()), Mutex::new(None));
        walker.build_parallel().run(|| {
            Box::new(|entry| {
                match entry.and_then(|entry| self.describe(&entry)) {
                    Ok(described) => found.lock().extend(described),
                    Err(error) if error.io_error().is_some_and(|it| it.kind() != io::ErrorKind::NotFound) => {
                        *failure.lock() = Some(io::Error::other(error));
                        return WalkState::Quit;
                    }
                    Err(_) => {}
                }
                WalkState::Continue
            })
        });
        failure.into_inner().map_or(Ok(found.into_inner()), Err)
    }

    fn describe(&self, entry: &DirEntry) -> Result<Option<(OsString, Stamp)>, ignore::Error> {
        let kind = entry.file_type().filter(|kind| kind.is_file() || kind.is_dir() || kind.is_symlink());
        let Some(kind) = kind.filter(|_| entry.depth() > 0) else { return Ok(None) };
        let below = &entry.path().as_os_str().as_bytes()[self.root.as_os_str().len()..];
        let name = below.strip_prefix(b"/").unwrap_or(below);
        // A loose object is named by its content, and a repository may have more of them than of all other files.
        let is_object = name
            .strip_prefix(b".git/objects/")
            .is_some_and(|id| id.len() > 40 && id[3..].iter().all(u8::is_ascii_hexdigit));
        let stamp = match is_object && kind.is_file() {
            true => Stamp { mode: 0, is_folder: false, identity: Some([0; 6]) },
            false => Stamp::of(&entry.metadata()?, self.now),
        };
        Ok(Some((OsStr::from_bytes(name).into(), stamp)))
    }

    /// Adds an entry with its folders, unless it has vanished or the way to it leads through a symlink.
    fn add(&mut self, path: &Path) -> io::Result<()> {
        let Some(name) = path.strip_prefix(self.root).ok().filter(|name| name.file_name().is_some()) else {
            return Ok(());
        };
        if self.listing.contains_key(name.as_os_str()) {
            return Ok(());
        }
        if let Some(parent) = name.parent().filter(|parent| parent.file_name().is_some()) {
            self.add(&self.root.join(parent))?;
            if !self.listing.get(parent.as_os_str()).is_some_and(|stamp| stamp.is_folder) {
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
