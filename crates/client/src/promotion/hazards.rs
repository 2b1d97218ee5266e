//! Holds back what is dangerous only because of what this folder has already, which the server cannot know.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};
use std::process::{Command, Stdio};

use stockade_api::{Hold, Review};

fn git(folder: &Path, arguments: &[&str]) -> Vec<u8> {
    let output = Command::new("git").args(arguments).current_dir(folder).stdin(Stdio::null()).output();
    output.map(|output| output.stdout).unwrap_or_default()
}

/// Through the symlinks that exist, to what may not.
fn resolved(path: &Path) -> PathBuf {
    let real = path.ancestors().find_map(|above| Some(above.canonicalize().ok()?.join(path.strip_prefix(above).ok()?)));
    real.unwrap_or_else(|| path.into())
}

/// Git's hooks and settings, wherever its config and their symlinks have put them.
fn obeyed(folder: &Path) -> Vec<PathBuf> {
    let path = |bytes: &[u8]| folder.join(OsStr::from_bytes(bytes));
    let hooks = git(folder, &["rev-parse", "--git-path", "hooks"]);
    let hooks = hooks.strip_suffix(b"\n").map(path);
    let each_hook = hooks.iter().flat_map(fs::read_dir).flatten().flatten().map(|entry| entry.path());
    let origins = git(folder, &["config", "--list", "--show-origin", "--name-only", "-z"]);
    let settings = origins.split(|byte| *byte == 0).filter_map(|field| field.strip_prefix(b"file:")).map(path);
    each_hook.chain(settings).chain(hooks.clone()).map(|path| resolved(&path)).collect()
}

/// `folder` has no symlink in its path.
pub fn hold_more(folder: &Path, review: &mut Review) {
    let obeyed: HashSet<PathBuf> = obeyed(folder).into_iter().filter(|path| !folder.starts_with(path)).collect();
    for change in review.changes.iter_mut().filter(|change| change.held.is_none() && change.new.is_some()) {
        let path = folder.join(change.exact_path());
        let is_of_repository = || path.ends_with("config") && path.with_file_name("HEAD").symlink_metadata().is_ok();
        change.held =
            (path.ancestors().any(|above| obeyed.contains(above)) || is_of_repository()).then_some(Hold::Autorun);
    }
    let links: HashSet<PathBuf> =
        review.changes.iter().filter(|it| it.target.is_some()).map(|it| folder.join(it.exact_path())).collect();
    for change in review.changes.iter_mut().filter(|change| change.held.is_none()) {
        let Some(target) = &change.target else { continue };
        // The server has seen to it that any `..` comes first.
        let mut end = folder.join(change.exact_path().with_file_name(""));
        Path::new(OsStr::from_bytes(&target.0)).components().for_each(|part| match part {
            Component::ParentDir => _ = end.pop(),
            part => end.push(part),
        });
        let is_unsure = end.ancestors().skip(1).any(|above| links.contains(above));
        change.held = (is_unsure || !resolved(&end).starts_with(folder)).then_some(Hold::Symlink);
    }
}
