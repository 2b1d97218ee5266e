//! Lists the changes below a folder, less what git would ignore.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use ignore::gitignore::{Gitignore, GitignoreBuilder};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use stockade_api::files::RawPath;
use stockade_api::{ChangedFile, FileMode, Tip, WORKSPACE_PATH};

use crate::blobs::{Blobs, Keeper, are_alike, mode_of};
use crate::layers::{Folder, Node};
use crate::walk::{Visitor, walk};
use crate::{Task, commits};

pub const MAX_CHANGES: usize = 100_000;
const MAX_RULES_BYTES: u64 = 256 * 1024;
/// In all of a review's `.gitignore` files. Any further rule ignores nothing.
const MAX_RULES: usize = 20_000;
/// For all of a review's paths, with their escapes.
const MAX_PATH_BYTES: usize = 16 << 20;

#[derive(Default, Serialize, Deserialize)]
pub struct Found {
    pub changes: Vec<ChangedFile>,
    pub commits: Vec<Tip>,
    /// What the commits add to a repository's `objects`: each file's SHA-256, by its path there.
    pub objects: BTreeMap<String, String>,
    pub blobs: Blobs,
    /// Quick to find, and different whenever the files or the commits are. Empty if there is neither.
    pub stamp: String,
}

struct Reviewer<'a> {
    /// Below the folder, as are all paths here.
    hidden: Vec<&'a Path>,
    /// For each folder on the way: its rules, and whether it is ignored itself.
    rules: Vec<(PathBuf, Gitignore, bool)>,
    /// Of the entry that was seen last.
    is_ignored: bool,
    rules_left: usize,
    path_bytes: usize,
    keeper: Option<Keeper>,
    found: Found,
    stamp: Option<Sha256>,
}

/// For a path in a `.git` folder, the rest of it.
fn within_git(path: &Path) -> Option<&Path> {
    path.ancestors().filter(|above| above.ends_with(".git")).last().and_then(|git| path.strip_prefix(git).ok())
}

impl Reviewer<'_> {
    fn ignores(&self, path: &Path, is_folder: bool) -> bool {
        let verdicts = self
            .rules
            .iter()
            .rev()
            .map(|(folder, rules, _)| rules.matched(path.strip_prefix(folder).unwrap_or(path), is_folder));
        self.rules.last().is_some_and(|(.., is_ignored)| *is_ignored)
            || verdicts.into_iter().find(|verdict| !verdict.is_none()).is_some_and(|verdict| verdict.is_ignore())
    }

    fn record(&mut self, path: &Path, old: Option<&Node>, new: Option<&Node>) -> io::Result<()> {
        if within_git(path).is_none() {
            let times = new
                .map(|it| &it.metadata)
                .map(|it| (it.len(), it.mode(), it.mtime(), it.mtime_nsec(), it.ctime(), it.ctime_nsec()));
            self.stamp.get_or_insert_default().update(format!("{path:?} {times:?}\n"));
        }
        let Some(keeper) = &mut self.keeper else { return Ok(()) };
        self.path_bytes += format!("{path:?}").len();
        if self.found.changes.len() == MAX_CHANGES || self.path_bytes > MAX_PATH_BYTES {
            return Err(crate::too_large(format!(
                "more than {MAX_CHANGES} files have changed, or their paths have over 16 MiB"
            )));
        }
        let mut keep = |node: Option<&Node>, is_new| node.map_or(Ok(None), |node| keeper.add(node, is_new));
        let ((old, old_start), new) = (keep(old, false)?.unzip(), keep(new, true)?);
        let held = stockade_policy::hold(
            path,
            new.as_ref().map(|(it, start)| (it, &start[..])),
            &old_start.unwrap_or_default(),
        );
        let target =
            new.as_ref().filter(|(it, _)| it.mode == FileMode::Symlink).map(|(_, start)| RawPath(start.clone()));
        self.path_bytes += target.as_ref().map_or(0, |target| 3 * target.0.len());
        let ((path, raw_path), new) = (RawPath::shown(path.as_os_str().as_bytes()), new.map(|(version, _)| version));
        self.found.changes.push(ChangedFile { path, raw_path, old, new, target, held, promoted: None });
        Ok(())
    }
}

impl Visitor for Reviewer<'_> {
    fn entry(&mut self, path: &Path, old: Option<&Node>, new: Option<&Node>) -> io::Result<bool> {
        let is_folder = |node: Option<&Node>| node.is_some_and(|node| node.metadata.is_dir());
        // Of a repository's own files, only those that git would obey.
        let is_obeyed = |rest: &Path| {
            ["", "config", "config.worktree", "commondir"].iter().any(|name| rest == *name)
                || rest.starts_with("hooks") && rest.extension().is_none_or(|it| it != "sample")
        };
        if self.hidden.contains(&path) || within_git(path).is_some_and(|rest| !is_obeyed(rest)) {
            return Ok(false);
        }
        self.is_ignored = within_git(path).is_none() && self.ignores(path, is_folder(new));
        let [before, after] = [old, new].map(|node| node.filter(|node| mode_of(node).is_some()));
        // What was there from the start is compared, whatever the rules say now.
        let after = after.filter(|_| before.is_some() || !self.is_ignored);
        if !are_alike(before, after)? {
            self.record(path, before, after)?;
        }
        Ok(is_folder(old) || !self.is_ignored)
    }

    fn enter(&mut self, path: &Path, new: Option<&Folder>) -> io::Result<()> {
        let mut rules = GitignoreBuilder::new(".");
        for (folder, name) in new.iter().flat_map(|folder| [(folder, ".git/info/exclude"), (folder, ".gitignore")]) {
            let text = (self.rules_left > 0)
                .then(|| folder.read(name, MAX_RULES_BYTES))
                .transpose()?
                .flatten()
                .unwrap_or_default();
            let lines =
                text.trim_start_matches('\u{feff}').lines().filter(|line| !line.is_empty() && !line.starts_with('#'));
            for line in lines.take(self.rules_left) {
                self.rules_left = self.rules_left.saturating_sub(1 + line.len() / 64);
                // As in git, a rule that makes no sense ignores nothing.
                let _ = rules.add_line(None, line);
            }
        }
        self.rules.push((path.into(), rules.build().unwrap_or_else(|_| Gitignore::empty()), self.is_ignored));
        Ok(())
    }

    fn leave(&mut self) {
        self.rules.pop();
    }
}

fn review(task: &Task, folder: &Path, keeper: Option<Keeper>) -> io::Result<(Found, Option<Keeper>)> {
    if task.hidden.iter().any(|hidden| folder.starts_with(hidden)) {
        return Err(io::Error::other("the policy hides it, or it is a volume"));
    }
    let hidden = task.hidden.iter().filter_map(|path| path.strip_prefix(folder).ok()).collect();
    let mut reviewer = Reviewer {
        hidden,
        rules: Vec::new(),
        is_ignored: false,
        rules_left: MAX_RULES,
        path_bytes: 0,
        keeper,
        found: Found::default(),
        stamp: None,
    };
    let home = task.stacks.iter().rfind(|stack| folder.starts_with(&stack.at)).ok_or(io::ErrorKind::NotFound)?;
    let ((old, new), below) = (Folder::tops(home, task.is_trusted)?, folder.strip_prefix(&home.at).unwrap_or(folder));
    let (old, new) = (old.map(|old| old.descend(below)).transpose()?.flatten(), new.descend(below)?);
    if old.is_none() && new.is_none() {
        return Err(io::Error::other("there is no such folder, or the way to it leads through a symlink"));
    }
    walk(old.as_ref(), new.as_ref(), "".as_ref(), &mut reviewer)?;
    for stack in task.stacks.iter().filter(|stack| stack.at != folder && !task.hidden.contains(&stack.at)) {
        if let Ok(path) = stack.at.strip_prefix(folder) {
            let (old, new) = Folder::tops(stack, task.is_trusted)?;
            reviewer.is_ignored = false;
            walk(old.as_ref(), Some(&new), path, &mut reviewer)?;
        }
    }
    let Reviewer { mut found, mut keeper, mut stamp, hidden, .. } = reviewer;
    let is_wanted = folder == Path::new(WORKSPACE_PATH) && !hidden.iter().any(|path| path.starts_with(".git"));
    let [old, new] = [old, new].map(|side| side.filter(|_| is_wanted).map_or(Ok(None), |it| it.enter(".git".as_ref())));
    if let (old, Some(new)) = (old?, new?)
        && let tips = commits::new_tips(old.as_ref(), &new)?
        && !tips.is_empty()
    {
        stamp.get_or_insert_default().update(format!("{tips:?}"));
        found.commits = tips;
        found.objects =
            keeper.as_mut().map(|it| commits::keep_objects(old.as_ref(), &new, it)).transpose()?.unwrap_or_default();
    }
    found.changes.sort_by(|a, b| a.exact_path().cmp(b.exact_path()));
    found.stamp = stamp.map(|stamp| hex::encode(stamp.finalize())).unwrap_or_default();
    Ok((found, keeper))
}

pub fn stamp(task: &Task, folder: &Path) -> io::Result<String> {
    review(task, folder, None).map(|(found, _)| found.stamp)
}

pub fn write(task: &Task, folder: &Path, output: File) -> io::Result<u64> {
    let keeper = Keeper {
        output: BufWriter::with_capacity(1 << 18, output),
        written: 0,
        most: task.most_bytes,
        blobs: Blobs::default(),
    };
    let (found, keeper) = review(task, folder, Some(keeper))?;
    let Keeper { mut output, written, blobs, .. } = keeper.ok_or(io::ErrorKind::Other)?;
    serde_json::to_writer(&mut output, &Found { blobs, ..found })?;
    output.flush().map(|()| written)
}
