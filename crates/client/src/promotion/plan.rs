//! Decides what a promotion does to a folder, or that it conflicts with what is there.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path};

use serde::{Deserialize, Serialize};
use stockade_api::files::RawPath;
use stockade_api::{ChangedFile, Code, Error, FileMode, FileVersion};

use super::folder::{Folder, Found};
use super::journal::JOURNAL;

const SHOWN: usize = 10;

#[derive(Default, Serialize, Deserialize)]
pub struct Plan {
    /// What is there is moved away in this order, so a folder comes after its content.
    pub steps: Vec<Step>,
    /// Those that are missing, each before its content.
    pub folders: Vec<RawPath>,
}

#[derive(Serialize, Deserialize)]
pub struct Step {
    pub path: RawPath,
    pub old: Found,
    pub new: Option<FileVersion>,
    /// All that it does is to move a folder away that has been emptied.
    pub replaces_folder: bool,
}

pub fn path_of(raw: &RawPath) -> &Path {
    OsStr::from_bytes(&raw.0).as_ref()
}

fn raw(path: &Path) -> RawPath {
    RawPath(path.as_os_str().as_bytes().into())
}

pub fn conflict<'a>(paths: impl ExactSizeIterator<Item = &'a Path>) -> io::Error {
    let more = paths.len().checked_sub(SHOWN + 1).map_or(String::new(), |more| format!(", and {} more", more + 1));
    let listed: Vec<_> = paths.take(SHOWN).map(|path| format!("{path:?}")).collect();
    let message = format!(
        "nothing was promoted, since these have changed here too, or are in the way: {}{more}",
        listed.join(", ")
    );
    let hint = "name the other paths to promote only those, use --branch, or merge from `stockade diff --patch`";
    io::Error::other(Error::new(Code::Conflict, message, hint))
}

impl Found {
    /// Whether it is the version of this [mark](FileVersion::mark), whoever may execute it.
    pub fn has_content(&self, mark: &str) -> bool {
        match (self, mark.split_once(' ')) {
            (Self::File { sha256, .. }, Some((mode, wanted))) => sha256 == wanted && mode != FileMode::Symlink.as_str(),
            (Self::Symlink { sha256 }, Some((mode, wanted))) => sha256 == wanted && mode == FileMode::Symlink.as_str(),
            (found, version) => version.is_none() && matches!(found, Self::Nothing | Self::Folder),
        }
    }
}

impl Plan {
    pub fn draw(folder: &Folder, changes: &[&ChangedFile]) -> io::Result<Self> {
        let (mut steps, mut conflicts) = (Vec::new(), BTreeSet::new());
        for change in changes {
            let path = change.exact_path();
            let is_plain = |part| matches!(part, Component::Normal(name) if !name.eq_ignore_ascii_case(JOURNAL));
            if !path.components().all(is_plain) || path.file_name().is_none() {
                return Err(io::Error::other(format!("no promotion writes to {path:?}")));
            }
            let (found, mut new) = (folder.look(path)?, change.new.clone());
            let is_executable = matches!(found, Found::File { bits, .. } if bits & 0o100 != 0);
            let mode_here = if is_executable { FileMode::Executable } else { FileMode::Plain };
            // An earlier promotion may have been to another folder.
            let uploaded = FileVersion::mark(change.old.as_ref());
            let last = change.promoted.clone().filter(|_| !found.has_content(&uploaded)).unwrap_or(uploaded);
            // A mode that only the host has changed stays.
            if let (Some(new), Found::File { .. }) = (new.as_mut().filter(|it| it.mode != FileMode::Symlink), &found)
                && last.starts_with(new.mode.as_str())
            {
                new.mode = mode_here;
            }
            let has_mode = new.as_ref().is_none_or(|new| [FileMode::Symlink, mode_here].contains(&new.mode));
            let known = [FileVersion::mark(new.as_ref()), last];
            if !known.iter().any(|mark| found.has_content(mark)) {
                conflicts.insert(path);
            } else if !(found.has_content(&known[0]) && has_mode) {
                steps.push(Step { path: raw(path), old: found, new, replaces_folder: false });
            }
        }
        let deleted: BTreeSet<&Path> =
            steps.iter().filter(|step| step.new.is_none()).map(|it| path_of(&it.path)).collect();
        let (mut folders, mut emptied, mut seen) = (BTreeSet::new(), Vec::new(), BTreeSet::new());
        for step in steps.iter().filter(|step| step.new.is_some()) {
            let path = path_of(&step.path);
            if step.old == Found::Folder {
                conflicts.extend(folder.leaves(path)?.iter().any(|leaf| !deleted.contains(&**leaf)).then_some(path));
                emptied.push(Step { path: raw(path), old: Found::Folder, new: None, replaces_folder: true });
            }
            for above in path.ancestors().skip(1).take_while(|above| above.file_name().is_some() && seen.insert(*above))
            {
                match folder.look(above)? {
                    Found::Folder => {}
                    found if found == Found::Nothing || deleted.contains(above) => drop(folders.insert(above)),
                    _ => drop(conflicts.insert(above)),
                }
            }
        }
        if !conflicts.is_empty() {
            return Err(conflict(conflicts.into_iter()));
        }
        let folders = folders.into_iter().map(raw).collect();
        steps.iter_mut().filter(|step| step.old == Found::Folder).for_each(|step| step.old = Found::Nothing);
        steps.extend(emptied);
        Ok(Self { steps, folders })
    }
}
