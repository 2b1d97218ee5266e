//! File operations. They run as the calling user, inside the sandbox, so the host never resolves a guest's path.

mod change;
mod details;
mod edit;
mod list;
mod read;
mod search;
mod walk;
mod watch;
mod write;

use std::ffi::OsStr;
use std::fs::File;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use serde::Serialize;
use stockade_archive::{Source, Target};
use stockade_wire::files::{FileOperation, FilePath};
use stockade_wire::{Failure, FailureKind, upload};

use crate::user::User;

type Result<T = ()> = std::result::Result<T, Failure>;

/// Calls `started` once the operation is under way, with the size of an archive.
pub fn run(path: &FilePath, operation: &FileOperation, user: &User, started: impl Fn(Option<u64>)) -> Result {
    let resolve = |path: &FilePath| user.expand(OsStr::from_bytes(path.as_bytes()));
    let (path, opened) = (&resolve(path), || started(None));
    if !matches!(operation, FileOperation::Read(_) | FileOperation::Watch { .. } | FileOperation::Pack) {
        opened();
    }
    match operation {
        FileOperation::Read(range) => read::read(path, *range, opened),
        FileOperation::Write { mode, attributes } => write::replace(path, *mode, attributes, input()),
        FileOperation::Inspect { depth } => details::inspect(path, *depth),
        FileOperation::SetAccess { uid, gid, mode } => change::set_access(path, *uid, *gid, *mode),
        FileOperation::Edit { old, new, all } => edit::edit(path, old.as_bytes(), new.as_bytes(), *all),
        FileOperation::Stat => list::stat(path),
        FileOperation::List { depth, glob, after, limit } => {
            let glob = glob.as_ref().map(|glob| user.expand(glob.as_ref()).to_string_lossy().into_owned());
            list::list(path, *depth, glob.as_deref(), after.as_ref().map(resolve).as_deref(), *limit)
        }
        FileOperation::Search(search) => search::search(path, search),
        FileOperation::MakeFolder => std::fs::create_dir_all(path).map_err(failed("make", path)),
        FileOperation::Move { to, overwrite } => change::rename(path, &resolve(to), *overwrite),
        FileOperation::Remove { recursive } => change::remove(path, *recursive),
        FileOperation::Watch { recursive, detailed } => watch::watch(path, *recursive, *detailed, opened),
        FileOperation::Pack => pack(path, started).map_err(|error| explain("pack", &error)),
        FileOperation::Unpack => {
            let target = Target { folder: path, only: None, keeps_privileges: true };
            target.unpack(input()).map_err(|error| explain("unpack", &error))
        }
    }
}

fn pack(path: &Path, started: impl Fn(Option<u64>)) -> io::Result<()> {
    let source = Source::new(path, path.file_name().unwrap_or_default())?;
    started(Some(source.measure()?));
    source.pack(output()?)
}

fn input() -> impl Read {
    upload::Reader::new(io::stdin().lock())
}

/// Standard output, without the standard library's search for line ends.
fn output() -> io::Result<File> {
    Ok(io::stdout().as_fd().try_clone_to_owned()?.into())
}

fn reply(line: &impl Serialize) -> Result {
    let write = || io::stdout().write_all(&[serde_json::to_vec(line)?, vec![b'\n']].concat());
    write().map_err(|error| explain("reply", &error))
}

/// A path as a reply gives it: one that leads to the same file when it is sent back.
fn shown(path: &Path) -> FilePath {
    let short = path.strip_prefix(".").ok().filter(|rest| !rest.starts_with("~") && *rest != Path::new(""));
    short.unwrap_or(path).as_os_str().as_bytes().to_vec().into()
}

/// By the rights that this process has, where `access` would go by its user alone.
fn require_writable(path: &Path) -> io::Result<()> {
    use rustix::fs::{Access, AtFlags, CWD, accessat};
    Ok(accessat(CWD, path, Access::WRITE_OK, AtFlags::EACCESS)?)
}

/// Without a final `/` or `/.`, which would lead through a symlink.
fn itself(path: &Path) -> PathBuf {
    path.components().collect()
}

pub fn failed<E: Into<io::Error>>(action: &str, path: &Path) -> impl Fn(E) -> Failure {
    move |error| explain(format_args!("{action} {:.400}", path.to_string_lossy()), &error.into())
}

fn explain(action: impl std::fmt::Display, error: &io::Error) -> Failure {
    let kind = match error.kind() {
        ErrorKind::NotFound | ErrorKind::NotADirectory => FailureKind::NoPath,
        ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem | ErrorKind::ResourceBusy => FailureKind::Denied,
        ErrorKind::IsADirectory | ErrorKind::Unsupported => FailureKind::NotAFile,
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded | ErrorKind::FileTooLarge => FailureKind::DiskFull,
        ErrorKind::AlreadyExists => FailureKind::PathExists,
        ErrorKind::DirectoryNotEmpty => FailureKind::NotEmpty,
        _ if error.raw_os_error() == Some(libc::ELOOP) => FailureKind::Invalid,
        ErrorKind::InvalidFilename | ErrorKind::InvalidInput | ErrorKind::InvalidData => FailureKind::Invalid,
        _ => FailureKind::Other,
    };
    Failure::new(kind, format_args!("cannot {action}: {error}"))
}

fn refuse(kind: FailureKind, path: &Path, why: impl std::fmt::Display) -> Failure {
    Failure::new(kind, format_args!("{:.400} {why}", path.to_string_lossy()))
}

fn not_a_file(path: &Path) -> Failure {
    refuse(FailureKind::NotAFile, path, "is not a regular file")
}
