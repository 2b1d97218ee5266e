//! Brings commits to a branch. Git copies only what they need, checks every object, and changes no checked-out file.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsStr;
use std::io::{self, BufRead, BufReader, Read, Seek, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};

use sha2::{Digest, Sha256};
use stockade_api::{Code, Error, FileMode, FileVersion, Paths, Result, Review};
use stockade_archive::Target;

use super::{consume, unwritten};
use crate::Reply;

const SEARCHED: u64 = 8 << 20;
const MAX_LISTING: u64 = 64 << 20;
const MAX_PACK: u64 = 64 << 30;

#[derive(Clone)]
pub struct Repository {
    folder: PathBuf,
    branch: String,
    /// Where git finds the sandbox's objects, unchecked as yet.
    borrowed: Option<PathBuf>,
}

/// A running `git cat-file --batch`.
struct Blobs(Child, BufReader<std::process::ChildStdout>);

impl Repository {
    pub fn open(folder: &Path, branch: &str) -> Result<Self> {
        let repository = Self { folder: folder.into(), branch: format!("refs/heads/{branch}"), borrowed: None };
        repository.git(&["rev-parse", "--git-dir"], &[]).map_err(unwritten)?;
        let misnamed = |_| Error::invalid(format!("git takes no branch named `{branch:.200}`"), "choose another name");
        repository.git(&["check-ref-format", &repository.branch], &[]).map_err(misnamed).map(|_| repository)
    }

    /// Makes the branch, or moves it forward. Gives the paths of the review's changes that the commits have too.
    pub async fn take(
        self,
        review: Review,
        commit: String,
        release: Vec<String>,
        objects: Reply,
    ) -> Result<Vec<String>> {
        consume(objects, move |objects| {
            let scratch = tempfile::tempdir()?;
            if !commit.bytes().all(|byte| byte.is_ascii_hexdigit()) {
                return Err(io::Error::other("the review names no commit"));
            }
            Target { folder: scratch.path(), only: None, keeps_privileges: false }.unpack(objects)?;
            let borrowing = Self { borrowed: Some(scratch.path().join("objects")), ..self.clone() };
            std::fs::create_dir_all(scratch.path().join("objects"))?;
            let range = [
                format!("{commit}\n").as_bytes(),
                &self.git(&["rev-parse", "--not", "--branches", "--tags", "--remotes"], &[])?,
            ]
            .concat();
            borrowing.require_nothing_held(&range, &Paths::new(&release))?;
            let mut pack = tempfile::tempfile()?;
            borrowing.run(&["pack-objects", "-q", "--revs", "--stdout"], &range[..], &mut pack, MAX_PACK)?;
            pack.rewind()?;
            self.run(&["index-pack", "--strict", "--stdin"], pack, &mut io::sink(), MAX_LISTING)?;
            let contained = self.contained(&review, &commit)?;
            let fetch = ["fetch", "--no-tags", "--no-write-fetch-head", "--no-recurse-submodules", "--no-auto-gc", "."];
            self.git(&[&fetch[..], &[&format!("{commit}:{}", self.branch)]].concat(), &[]).map(|_| contained).map_err(
                |error| {
                    let hint = "name a new branch, or one that is not checked out and that the commits continue";
                    io::Error::other(Error::new(Code::Conflict, format!("nothing was promoted: {error}"), hint))
                },
            )
        })
        .await
    }

    fn require_nothing_held(&self, range: &[u8], released: &Paths) -> io::Result<()> {
        let compare = ["diff-tree", "--stdin", "-r", "-m", "-z", "--root", "--raw", "--no-renames", "--no-commit-id"];
        let listed = self.git(&compare, &self.git(&["rev-list", "--stdin"], range)?)?;
        let (mut fields, mut blobs, mut held) = (listed.split(|byte| *byte == 0), self.blobs()?, BTreeMap::new());
        while let Some((line, path)) = fields.next().zip(fields.next()) {
            let (line, name) = (String::from_utf8_lossy(line), String::from_utf8_lossy(path));
            let [old_mode, mode, old, new, _] = line.trim_start_matches(':').split(' ').collect::<Vec<_>>()[..] else {
                continue;
            };
            if let Some((version, start)) = blobs.read(mode, new)?.filter(|_| !released.cover(&name)) {
                let before = blobs.read(old_mode, old)?.map(|(_, start)| start).unwrap_or_default();
                let hold = stockade_policy::hold(OsStr::from_bytes(path).as_ref(), Some((&version, &start)), &before);
                held.extend(hold.map(|hold| (name.into_owned(), hold)));
            }
        }
        if held.is_empty() {
            return Ok(());
        }
        let listed: Vec<_> = held.iter().take(20).map(|(path, why)| format!("{path:?} ({why})")).collect();
        let message = format!("nothing was promoted, since the commits have what is held back: {}", listed.join(", "));
        Err(io::Error::other(Error::new(
            Code::PolicyDenied,
            message,
            "rewrite them in the sandbox, or give `--release PATH` for each",
        )))
    }

    fn contained(&self, review: &Review, commit: &str) -> io::Result<Vec<String>> {
        let tree = self.git(&["ls-tree", "-r", "-z", "--full-tree", commit], &[])?;
        let entries = tree
            .split(|byte| *byte == 0)
            .filter_map(|entry| entry.iter().position(|byte| *byte == b'\t').map(|at| entry.split_at(at)));
        let entries: HashMap<&[u8], _> =
            entries.map(|(line, path)| (&path[1..], String::from_utf8_lossy(line))).collect();
        let (mut blobs, mut contained) = (self.blobs()?, Vec::new());
        for change in review.changes.iter().filter(|change| !change.is_of_git()) {
            let line =
                entries.get(change.exact_path().as_os_str().as_bytes()).map(|line| line.split(' ').collect::<Vec<_>>());
            let committed = if let Some([mode, _, id]) = line.as_deref() { blobs.read(mode, id)? } else { None };
            let is_same =
                FileVersion::mark(committed.as_ref().map(|it| &it.0)) == FileVersion::mark(change.new.as_ref());
            contained.extend(is_same.then(|| change.path.clone()));
        }
        Ok(contained)
    }

    fn command(&self, arguments: &[&str]) -> io::Result<Child> {
        let mut git = Command::new("git");
        git.args(["-c", "core.fsmonitor=false", "-c", "core.fsync=all"]).args(arguments).current_dir(&self.folder);
        git.envs(self.borrowed.iter().map(|objects| ("GIT_ALTERNATE_OBJECT_DIRECTORIES", objects)))
            .env("GIT_NO_LAZY_FETCH", "1");
        let started = git.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
        started.map_err(|error| io::Error::other(format!("cannot run git in {:?}: {error}", self.folder)))
    }

    fn git(&self, arguments: &[&str], input: &[u8]) -> io::Result<Vec<u8>> {
        let mut output = Vec::new();
        self.run(arguments, input, &mut output, MAX_LISTING).map(|()| output)
    }

    /// A few objects can describe a tree of any size, so git is ended after `most` bytes.
    fn run(
        &self,
        arguments: &[&str],
        mut input: impl Read + Send,
        output: &mut impl Write,
        most: u64,
    ) -> io::Result<()> {
        let mut git = self.command(arguments)?;
        let ((mut stdin, stdout), mut stderr) =
            git.stdin.take().zip(git.stdout.take()).zip(git.stderr.take()).ok_or(io::ErrorKind::BrokenPipe)?;
        let (copied, said) = std::thread::scope(|scope| {
            scope.spawn(move || io::copy(&mut input, &mut stdin));
            let said = scope.spawn(move || {
                let mut said = Vec::new();
                let _ = (stderr.by_ref().take(500).read_to_end(&mut said), io::copy(&mut stderr, &mut io::sink()));
                String::from_utf8_lossy(said.trim_ascii()).replace(char::is_control, " ")
            });
            (io::copy(&mut stdout.take(most), output), said.join().unwrap_or_default())
        });
        match (git.wait()?.success(), copied?) {
            (_, bytes) if bytes == most => {
                Err(io::Error::other(format!("the commits are too large for git {}", arguments[0])))
            }
            (false, _) => Err(io::Error::other(format!("git {} said: {said}", arguments[0]))),
            (true, _) => Ok(()),
        }
    }

    fn blobs(&self) -> io::Result<Blobs> {
        let mut git = self.command(&["cat-file", "--batch"])?;
        let output = git.stdout.take().ok_or(io::ErrorKind::BrokenPipe)?;
        git.stderr = None;
        Ok(Blobs(git, BufReader::new(output)))
    }
}

impl Blobs {
    /// With the start of its content. Nothing for a mode that is no file's or symlink's.
    fn read(&mut self, mode: &str, id: &str) -> io::Result<Option<(FileVersion, Vec<u8>)>> {
        let (Ok(mode), Some(stdin)) = (mode.parse::<FileMode>(), &mut self.0.stdin) else { return Ok(None) };
        let (mut header, mut start) = (String::new(), Vec::new());
        stdin.write_all(format!("{id}\n").as_bytes()).and_then(|()| self.1.read_line(&mut header))?;
        let size_bytes = header.trim().rsplit(' ').next().and_then(|size| size.parse().ok());
        let size_bytes = size_bytes.ok_or_else(|| io::Error::other(format!("the commits lack the object {id}")))?;
        let mut content = self.1.by_ref().take(size_bytes);
        content.by_ref().take(SEARCHED).read_to_end(&mut start)?;
        let mut digest = Sha256::new_with_prefix(&start);
        io::copy(&mut content, &mut digest).and_then(|_| self.1.read_exact(&mut [0]))?;
        Ok(Some((FileVersion { mode, size_bytes, sha256: hex::encode(digest.finalize()), setuid: false }, start)))
    }
}

impl Drop for Blobs {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}
