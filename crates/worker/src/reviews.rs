//! A sandbox's stored reviews, and the record of what has been promoted.
//!
//! A review is one file, named by its hash: the content, [`Found`] and [`Heading`] as JSON, and the offsets of those two.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};
use stockade_api::{ChangedFile, Code, Error, FileVersion, LATEST_REVIEW, PromoteRequest, Result, Review, SandboxId};
use stockade_api::{WORKSPACE_PATH, query};
use stockade_archive::{TRAILER, put_content, put_removal};
use stockade_changes::Found;
use tempfile::NamedTempFile;

const VERSION: u32 = 1;
/// In a sandbox's folder.
pub const FOLDER: &str = "reviews";
const PROMOTED: &str = "promoted.json";
/// Each has a copy of the changes, on the host's disk.
const KEPT: usize = 8;

pub struct Folder {
    dir: PathBuf,
    sandbox: SandboxId,
}

#[derive(Serialize, Deserialize)]
struct Heading {
    version: u32,
    path: String,
    created_at: Timestamp,
}

#[derive(Default, Serialize, Deserialize)]
struct Promoted {
    version: u32,
    /// Of the workspace, when nothing was left to promote.
    stamp: String,
    reviews: BTreeSet<String>,
    commits: BTreeSet<String>,
    /// What each file was promoted as, by its whole path, percent-encoded.
    files: BTreeMap<String, String>,
}

pub struct Stored {
    pub review: Review,
    /// Less its changes, which the review has.
    pub found: Found,
    pub content: File,
}

fn failed(error: io::Error) -> Error {
    Error::data_io("keep the review", &error)
}

fn key(review: &Review, change: &ChangedFile) -> String {
    query::escape(Path::new(&review.path).join(change.exact_path()).as_os_str().as_bytes())
}

impl Folder {
    pub fn of(instance: &Path, sandbox: &SandboxId) -> Self {
        Self { dir: instance.join(FOLDER), sandbox: sandbox.clone() }
    }

    /// Also clears away what an earlier server left unfinished.
    pub fn draft(&self) -> Result<NamedTempFile> {
        let draft = || {
            fs::create_dir_all(&self.dir)?;
            self.names()?
                .iter()
                .filter(|name| name.starts_with('.'))
                .try_for_each(|name| fs::remove_file(self.dir.join(name)))?;
            NamedTempFile::new_in(&self.dir)
        };
        draft().map_err(failed)
    }

    /// The draft has the content, and from `offset` on what was found. Gives the hash.
    pub fn publish(&self, mut draft: NamedTempFile, offset: u64, path: String) -> Result<String> {
        let publish = || {
            draft.seek(SeekFrom::Start(offset))?;
            let found: Found = serde_json::from_reader(io::BufReader::new(&mut draft))?;
            let hash = hex::encode(Sha256::digest(serde_json::to_vec(&(&path, &found.changes, &found.commits))?));
            let heading = serde_json::to_vec(&Heading { version: VERSION, path, created_at: Timestamp::now() })?;
            let end = draft.seek(SeekFrom::End(0))?;
            draft.write_all(&[&heading[..], &offset.to_le_bytes(), &end.to_le_bytes()].concat())?;
            draft.as_file().set_modified(std::time::SystemTime::now())?;
            draft.persist(self.dir.join(&hash))?;
            self.hashes()?.iter().skip(KEPT).try_for_each(|old| fs::remove_file(self.dir.join(old))).map(|()| hash)
        };
        publish().map_err(failed)
    }

    pub fn open(&self, wanted: &str) -> Result<Stored> {
        let mut hashes = self.hashes().map_err(failed)?;
        if wanted == LATEST_REVIEW {
            hashes.truncate(1)
        } else {
            hashes.retain(|hash| wanted.len() >= 8 && hash.starts_with(wanted))
        }
        let gone = || {
            let hint =
                format!("`stockade diff` makes one; give 8 or more digits of its hash. The last {KEPT} are kept");
            Error::new(Code::ReviewNotFound, format!("sandbox {} has no review `{wanted:.80}`", self.sandbox), hint)
        };
        let [hash] = &hashes[..] else { return Err(gone()) };
        // A review is not flushed, so a power cut may have cut it short.
        let (heading, mut found, content) = read(&self.dir.join(hash)).map_err(|_| gone())?;
        let (promoted, Heading { path, created_at, .. }) = (self.promoted()?, heading);
        let mut changes = std::mem::take(&mut found.changes);
        let mut review = Review {
            promoted: promoted.reviews.contains(hash),
            hash: hash.clone(),
            sandbox: self.sandbox.clone(),
            path,
            changes: Vec::new(),
            commits: found.commits.clone(),
            outdated: false,
            created_at,
        };
        changes.iter_mut().for_each(|change| change.promoted = promoted.files.get(&key(&review, change)).cloned());
        review.changes = changes;
        Ok(Stored { review, found, content })
    }

    pub fn promoted_stamp(&self) -> Result<String> {
        Ok(self.promoted()?.stamp)
    }

    pub fn mark_promoted(&self, hash: &str, request: &PromoteRequest) -> Result<()> {
        let (Stored { review, found, .. }, mut promoted) = (self.open(hash)?, self.promoted()?);
        let mark = |change: &ChangedFile| FileVersion::mark(change.new.as_ref());
        promoted.files.extend(review.select(request)?.into_iter().map(|change| (key(&review, change), mark(change))));
        promoted.reviews.retain(|old| self.dir.join(old).exists());
        promoted.reviews.insert(review.hash.clone());
        let files: Vec<_> = review.changes.iter().filter(|change| !change.is_of_git()).collect();
        let has_all = files.iter().all(|change| promoted.files.get(&key(&review, change)) == Some(&mark(change)));
        promoted.commits.extend(request.commit.clone());
        if review.path == WORKSPACE_PATH
            && has_all
            && review.commits.iter().all(|tip| promoted.commits.contains(&tip.id))
        {
            promoted.stamp = found.stamp;
        }
        let mut draft = self.draft()?;
        let write = || {
            draft.write_all(&serde_json::to_vec(&Promoted { version: VERSION, ..promoted })?)?;
            draft.as_file().sync_all()?;
            draft.persist(self.dir.join(PROMOTED))?;
            File::open(&self.dir)?.sync_all()
        };
        write().map_err(failed)
    }

    fn promoted(&self) -> Result<Promoted> {
        match fs::read(self.dir.join(PROMOTED)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(Promoted::default()),
            bytes => bytes.and_then(|bytes| Ok(serde_json::from_slice(&bytes)?)).map_err(failed),
        }
    }

    fn names(&self) -> io::Result<Vec<String>> {
        fs::read_dir(&self.dir)
            .into_iter()
            .flatten()
            .map(|entry| Ok(entry?.file_name().to_string_lossy().into()))
            .collect()
    }

    /// Newest first.
    fn hashes(&self) -> io::Result<Vec<String>> {
        let mut hashes = self.names()?;
        hashes.retain(|name| !name.contains('.'));
        hashes.sort_by_cached_key(|hash| {
            std::cmp::Reverse(fs::metadata(self.dir.join(hash)).and_then(|it| it.modified()).ok())
        });
        Ok(hashes)
    }
}

fn read(path: &Path) -> io::Result<(Heading, Found, File)> {
    let (mut file, mut offsets, mut json) = (File::open(path)?, [[0; 8]; 2], Vec::new());
    let end = file.seek(SeekFrom::End(-16))?;
    file.read_exact(offsets.as_flattened_mut())?;
    let [found, heading] = offsets.map(u64::from_le_bytes);
    if !(found < heading && heading < end) {
        return Err(io::ErrorKind::InvalidData.into());
    }
    file.seek(SeekFrom::Start(found))?;
    (&file).take(end - found).read_to_end(&mut json)?;
    let (found, heading) = json.split_at_checked((heading - found) as usize).ok_or(io::ErrorKind::InvalidData)?;
    Ok((serde_json::from_slice(heading)?, serde_json::from_slice(found)?, file))
}

impl Stored {
    /// What a client promotes from; or `in_place`, the changes as an upload has them.
    pub fn pack(&self, output: &mut impl Write, request: &PromoteRequest, in_place: bool) -> Result<()> {
        let changes = if request.commit.is_some() { Vec::new() } else { self.review.select(request)? };
        let new = changes.iter().filter_map(|change| Some((change.exact_path(), change.new.as_ref()?)));
        let objects = self.found.objects.iter().filter(|_| request.commit.is_some());
        let folder = Path::new(if in_place { ".git/objects" } else { "objects" });
        let mut entries: BTreeMap<PathBuf, _> =
            objects.map(|(name, sha256)| (folder.join(name), (0o444, sha256))).collect();
        entries.extend(new.map(|(path, it)| match in_place {
            true => (path.into(), (it.mode.bits(), &it.sha256)),
            false => (it.sha256.clone().into(), (0o644, &it.sha256)),
        }));
        let write = || {
            changes
                .iter()
                .filter(|it| in_place && it.new.is_none())
                .try_for_each(|it| put_removal(output, it.exact_path()))?;
            for (name, (mode, sha256)) in entries {
                let blob = self.found.blobs.get(sha256)?;
                put_content(output, &name, mode, blob.size, blob.open(&self.content)?)?;
            }
            output.write_all(&TRAILER)
        };
        write().map_err(Error::internal)
    }
}
