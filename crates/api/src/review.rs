//! What a sandbox has changed, fixed at one moment, and its promotion.

use std::collections::HashSet;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::files::RawPath;
use crate::{Error, Result, SandboxId, is_false};

/// The folder that is compared unless another is named.
pub const WORKSPACE_PATH: &str = "/workspace";
/// Stands for the review that was made last.
pub const LATEST_REVIEW: &str = "latest";

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct ReviewRequest {
    /// An absolute path in the sandbox. By default `/workspace`.
    pub path: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Review {
    /// A SHA-256 over `path`, the changes with their content, and `commits`.
    pub hash: String,
    pub sandbox: SandboxId,
    pub path: String,
    /// In order of path.
    pub changes: Vec<ChangedFile>,
    /// Each commit that the workspace's `HEAD`, a branch or the stash has come to name, that of `HEAD` first.
    pub commits: Vec<Tip>,
    /// The folder has changed since.
    pub outdated: bool,
    /// Some or all of it has been promoted.
    pub promoted: bool,
    #[schema(value_type = String, format = DateTime)]
    pub created_at: Timestamp,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct Tip {
    pub id: String,
    /// `HEAD`, `stash`, or branches.
    pub names: Vec<String>,
}

/// A file or a symlink. Without `old` it was added, and without `new` deleted.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct ChangedFile {
    /// Below the review's.
    pub path: String,
    /// Its exact bytes, if they are not UTF-8.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub raw_path: Option<RawPath>,
    pub old: Option<FileVersion>,
    pub new: Option<FileVersion>,
    /// Where a new symlink leads, percent-encoded.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target: Option<RawPath>,
    /// Why it is promoted only on request.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub held: Option<Hold>,
    /// What an earlier promotion put there, as `MODE SHA256` or `deleted`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub promoted: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
pub struct FileVersion {
    pub mode: FileMode,
    pub size_bytes: u64,
    /// Of its content, or of a symlink's target.
    pub sha256: String,
    /// Or setgid. A promotion never sets either.
    #[serde(default, skip_serializing_if = "is_false")]
    pub setuid: bool,
}

keyword_enum! {
    /// As git has them.
    FileMode {
        Plain = "100644",
        Executable = "100755",
        Symlink = "120000",
    }
}

keyword_enum! {
    /// Why a change is held back.
    Hold {
        Secret = "secret",
        /// It may lead out of the folder.
        Symlink = "symlink",
        Setuid = "setuid",
        /// Something on the host would run it, or obey it, unasked.
        Autorun = "autorun",
    }
}

/// Which of a review's changes to promote. A path stands for itself and all below it.
#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct PromoteRequest {
    /// By default all.
    pub paths: Option<Vec<String>>,
    /// Those to promote although they are held back.
    pub release: Vec<String>,
    /// The id of one of the review's `commits`, to promote instead of the files.
    pub commit: Option<String>,
}

impl FileMode {
    pub fn bits(self) -> u32 {
        u32::from_str_radix(self.as_str(), 8).unwrap_or_default()
    }
}

impl FileVersion {
    /// The form of [`ChangedFile::promoted`].
    pub fn mark(version: Option<&Self>) -> String {
        version.map_or("deleted".into(), |it| format!("{} {}", it.mode, it.sha256))
    }
}

impl ChangedFile {
    pub fn exact_path(&self) -> &Path {
        self.raw_path.as_ref().map_or(Path::new(&self.path), |raw| Path::new(OsStr::from_bytes(&raw.0)))
    }

    /// Whether it is part of a repository's own folder, which no patch can change.
    pub fn is_of_git(&self) -> bool {
        self.exact_path().iter().any(|part| part.eq_ignore_ascii_case(".git"))
    }

    pub fn is_promoted(&self) -> bool {
        self.promoted == Some(FileVersion::mark(self.new.as_ref()))
    }
}

/// Paths that a user gave, each of which stands for itself and all below it. `.` stands for all.
pub struct Paths(HashSet<PathBuf>);

impl Paths {
    pub fn new(given: &[String]) -> Self {
        Self(given.iter().filter(|text| !text.is_empty()).map(|text| plain(text)).collect())
    }

    pub fn cover(&self, path: &str) -> bool {
        Path::new(path).ancestors().any(|above| self.0.contains(above))
    }
}

fn plain(given: &str) -> PathBuf {
    Path::new(given).components().filter(|part| *part != Component::CurDir).collect()
}

impl Review {
    /// The changes that a request names, less those that are held back. A path that names none is an error.
    pub fn select(&self, request: &PromoteRequest) -> Result<Vec<&ChangedFile>> {
        let known: HashSet<&Path> =
            self.changes.iter().flat_map(|it| Path::new(&it.path).ancestors()).chain(["".as_ref()]).collect();
        if request.commit.as_ref().is_some_and(|id| self.commits.iter().all(|tip| tip.id != *id)) {
            return Err(Error::invalid("the review has no such new commit", "give the id of one of its `commits`"));
        }
        // The commits may have paths that the files do not.
        let mut named = request.paths.iter().flatten().chain(&request.release).filter(|_| request.commit.is_none());
        if let Some(given) = named.find(|given| given.is_empty() || !known.contains(&*plain(given))) {
            let message = format!("the review has no change at `{:.200}`", given.escape_debug().to_string());
            return Err(Error::invalid(message, "give a path as `stockade diff` shows it"));
        }
        let (chosen, released) = (request.paths.as_deref().map(Paths::new), Paths::new(&request.release));
        let is_chosen = |change: &&ChangedFile| chosen.as_ref().is_none_or(|paths| paths.cover(&change.path));
        Ok(self.changes.iter().filter(is_chosen).filter(|it| it.held.is_none() || released.cover(&it.path)).collect())
    }
}
