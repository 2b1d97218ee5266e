//! Carries a plan out so that it can always be undone.
//!
//! All new content is first written to `new/N` in a folder inside the target, and the plan to `plan.json`. Then what is
//! in the way is renamed to `old/N`, and the new is renamed into its place. Removing `plan.json` is the commit.

use std::collections::{BTreeSet, HashMap};
use std::ffi::OsStr;
use std::fs::{self, DirBuilder, File, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use stockade_api::{Code, Error, FileMode, FileVersion};

use super::folder::{Folder, Found, at};
use super::plan::{Plan, Step, conflict, path_of};

pub const JOURNAL: &str = ".stockade-promotion";
const VERSION: u32 = 1;

#[derive(Serialize, Deserialize)]
struct Written<P> {
    version: u32,
    /// Of the journal's own folder, so that one which came with a clone or a download is never acted on.
    identity: String,
    plan: P,
}

fn kept(side: &str, index: usize) -> PathBuf {
    format!("{JOURNAL}/{side}/{index}").into()
}

fn identity(journal: &Path) -> io::Result<String> {
    let found = journal.symlink_metadata()?;
    Ok(format!(
        "{} {}",
        found.ino(),
        found
            .created()
            .ok()
            .and_then(|at| at.duration_since(std::time::UNIX_EPOCH).ok())
            .unwrap_or_default()
            .as_nanos()
    ))
}

fn stuck(journal: &Path, why: impl std::fmt::Display) -> io::Error {
    let message = format!("a promotion was cut short, and cannot be wholly undone: {why}");
    let hint = format!(
        "{} has in old/ the files that are not back, by their places in plan.json; take what you need, and remove it",
        journal.display()
    );
    io::Error::other(Error::new(Code::Conflict, message, hint))
}

/// Undoes a promotion that was cut short, and says whether there was one.
pub fn mend(folder: &Folder) -> io::Result<bool> {
    let journal = folder.path.join(JOURNAL);
    let json = match folder.look(JOURNAL.as_ref())? {
        Found::Nothing => return Ok(false),
        Found::Folder => fs::read(journal.join("plan.json")),
        _ => return Err(io::Error::other(format!("{journal:?} is in the way"))),
    };
    let was_underway = !json.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::NotFound);
    if was_underway {
        let written: Written<Plan> = serde_json::from_slice(&json?).map_err(|error| stuck(&journal, error))?;
        if written.version != VERSION || written.identity != identity(&journal)? {
            return Err(stuck(&journal, "its journal was copied here, or is of a later release"));
        }
        let undone = undo(folder, &written.plan).and_then(|()| close(folder, &written.plan));
        undone.and_then(|()| folder.flush(JOURNAL.as_ref())).map_err(|error| stuck(&journal, error))?;
    }
    fs::remove_dir_all(journal).map(|()| was_underway)
}

pub fn apply(folder: &Folder, plan: &Plan, content: impl Read) -> io::Result<()> {
    let journal = folder.path.join(JOURNAL);
    if plan.steps.is_empty() {
        return io::copy(&mut { content }, &mut io::sink()).map(drop);
    }
    DirBuilder::new().mode(0o700).create(&journal).map_err(at(&journal))?;
    if let Err(error) =
        prepare(folder, plan, content).and_then(|()| swap(folder, plan)).and_then(|()| close(folder, plan))
    {
        return mend(folder).and(Err(error));
    }
    // Committed. If this does not reach the disk, a power cut makes the next promotion undo it.
    let flushed = folder.flush(JOURNAL.as_ref()).map_err(|error| {
        io::Error::other(Error::invalid(format!("the changes are written, but not flushed: {error}"), "promote again"))
    });
    // As in git, a folder goes with its last file.
    for step in plan.steps.iter().filter(|step| step.new.is_none()) {
        let _ = path_of(&step.path).ancestors().skip(1).all(|above| folder.remove_if_empty(above));
    }
    let _ = fs::remove_dir_all(journal);
    flushed
}

fn prepare(folder: &Folder, plan: &Plan, content: impl Read) -> io::Result<()> {
    let journal = folder.path.join(JOURNAL);
    fs::write(journal.join(".gitignore"), "*\n")?;
    ["new", "old"].iter().try_for_each(|side| fs::create_dir(journal.join(side)))?;
    let mut wanted: HashMap<&str, Vec<_>> = HashMap::new();
    for (index, step, new) in
        plan.steps.iter().enumerate().filter_map(|(index, it)| Some((index, it, it.new.as_ref()?)))
    {
        wanted.entry(&new.sha256).or_default().push((index, step, new));
    }
    stockade_archive::each_entry(content, std::convert::identity, |entry| {
        let Some(uses) = entry.path.to_str().and_then(|name| wanted.remove(name)) else { return Ok(()) };
        let mut content: Box<dyn Read> = Box::new(entry);
        for (index, step, new) in uses {
            let (name, path) = (kept("new", index), folder.path.join(kept("new", index)));
            content = stage(&path, step, new, content)?;
            if !folder.look(&name)?.has_content(&FileVersion::mark(Some(new))) {
                return Err(io::Error::other("the server sent other content than the review names"));
            }
        }
        Ok(())
    })?;
    if !wanted.is_empty() {
        return Err(io::Error::other("the server left out some of the review's content"));
    }
    let mut draft = File::create_new(journal.join("plan.new"))?;
    draft.write_all(&serde_json::to_vec(&Written { version: VERSION, identity: identity(&journal)?, plan })?)?;
    draft.sync_all().and_then(|()| folder.flush(&Path::new(JOURNAL).join("new")))?;
    fs::rename(journal.join("plan.new"), journal.join("plan.json"))?;
    folder.flush(JOURNAL.as_ref()).and_then(|()| folder.flush("".as_ref()))
}

/// Gives the same content again.
fn stage(path: &Path, step: &Step, new: &FileVersion, content: impl Read) -> io::Result<Box<dyn Read>> {
    let mut content = content.take(new.size_bytes);
    if new.mode == FileMode::Symlink {
        let mut target = Vec::new();
        content.take(4096).read_to_end(&mut target)?;
        std::os::unix::fs::symlink(OsStr::from_bytes(&target), path)?;
        return Ok(Box::new(io::Cursor::new(target)));
    }
    let is_executable = new.mode == FileMode::Executable;
    let mut file =
        File::options().write(true).create_new(true).mode(if is_executable { 0o777 } else { 0o666 }).open(path)?;
    let again = File::open(path)?;
    stockade_archive::copy(&mut content, &mut file)?;
    if let Found::File { bits, .. } = step.old {
        let changed = if is_executable { bits | (bits & 0o444) >> 2 } else { bits & 0o666 };
        file.set_permissions(Permissions::from_mode(if is_executable == (bits & 0o100 != 0) {
            bits
        } else {
            changed
        }))?;
    }
    file.sync_all().map(|()| Box::new(again) as Box<dyn Read>)
}

fn swap(folder: &Folder, plan: &Plan) -> io::Result<()> {
    let failed = |path| {
        move |error: io::Error| match error.kind() {
            io::ErrorKind::NotFound | io::ErrorKind::AlreadyExists | io::ErrorKind::NotADirectory => {
                conflict([path].into_iter())
            }
            _ => at(path)(error),
        }
    };
    for (index, step) in plan.steps.iter().enumerate().filter(|(_, step)| step.old != Found::Nothing) {
        let (path, old) = (path_of(&step.path), kept("old", index));
        folder.rename(path, &old).map_err(failed(path))?;
        // Looked at only now, so that no edit can come between the look and the move.
        if folder.look(&old)? != step.old || step.replaces_folder && !folder.leaves(&old)?.is_empty() {
            return Err(conflict([path].into_iter()));
        }
    }
    plan.folders.iter().map(path_of).try_for_each(|path| folder.make_folder(path).map_err(failed(path)))?;
    let mut added = plan.steps.iter().enumerate().filter(|(_, step)| step.new.is_some());
    added.try_for_each(|(index, step)| {
        folder.rename(&kept("new", index), path_of(&step.path)).map_err(failed(path_of(&step.path)))
    })
}

/// It may be cut short and run again. It undoes all that it can, and then fails if that was not all.
fn undo(folder: &Folder, plan: &Plan) -> io::Result<()> {
    let (steps, mut outcome) =
        (plan.steps.iter().enumerate().map(|(index, step)| (index, step, path_of(&step.path))), Ok(()));
    for (index, step, path) in steps.clone().filter(|(_, step, _)| step.new.is_some()) {
        let new = kept("new", index);
        let take_back = || match (folder.look(&new)?, folder.look(path)?) {
            (Found::Nothing, found) if found.has_content(&FileVersion::mark(step.new.as_ref())) => {
                folder.rename(path, &new)
            }
            (Found::Nothing, Found::Nothing) => File::create_new(folder.path.join(&new)).map(drop),
            (Found::Nothing, _) => Err(io::Error::other(format!("{path:?} has been edited since"))),
            _ => Ok(()),
        };
        outcome = outcome.and(take_back());
    }
    plan.folders.iter().rev().for_each(|made| _ = folder.remove_if_empty(path_of(made)));
    for (index, _, path) in steps.rev() {
        let old = kept("old", index);
        let put_back =
            |found| if found == Found::Nothing { Ok(()) } else { folder.rename(&old, path).map_err(at(path)) };
        outcome = outcome.and(folder.look(&old).and_then(put_back));
    }
    outcome
}

/// Makes the folder's state last, and forgets the plan.
fn close(folder: &Folder, plan: &Plan) -> io::Result<()> {
    let changed =
        plan.steps.iter().map(|step| &step.path).chain(&plan.folders).filter_map(|path| path_of(path).parent());
    changed.collect::<BTreeSet<_>>().into_iter().try_for_each(|changed| folder.flush(changed))?;
    fs::remove_file(folder.path.join(JOURNAL).join("plan.json"))
}
