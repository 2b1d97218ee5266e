//! File operations. They run as the calling user, inside the sandbox, so the host never resolves a guest's path.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::os::unix::fs::{MetadataExt, OpenOptionsExt, fchown};
use std::path::Path;

use rustix::fs::{Access, PROC_SUPER_MAGIC, access, fstatfs};
use stockade_wire::{Failure, FailureKind, upload};

pub fn failure(action: &str, path: &Path, error: &io::Error) -> Failure {
    let kind = match error.kind() {
        ErrorKind::NotFound | ErrorKind::NotADirectory => FailureKind::NoPath,
        ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem => FailureKind::Denied,
        ErrorKind::IsADirectory => FailureKind::NotAFile,
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded | ErrorKind::FileTooLarge => FailureKind::DiskFull,
        _ if error.raw_os_error() == Some(libc::ELOOP) => FailureKind::Invalid,
        ErrorKind::InvalidFilename | ErrorKind::InvalidInput | ErrorKind::AlreadyExists => FailureKind::Invalid,
        _ => FailureKind::Other,
    };
    Failure::new(kind, format_args!("cannot {action} {:.400}: {error}", path.to_string_lossy()))
}

fn not_a_file(path: &Path) -> Failure {
    Failure::new(FailureKind::NotAFile, format_args!("{:.400} is not a regular file", path.to_string_lossy()))
}

/// Copies the file to standard output.
pub fn read(path: &Path, opened: impl Fn()) -> Result<(), Failure> {
    let failed = |error: io::Error| failure("read", path, &error);
    if !fs::metadata(path).map_err(failed)?.is_file() {
        return Err(not_a_file(path));
    }
    // Non-blocking, in case it has just become a FIFO.
    let mut file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path).map_err(failed)?;
    // This process is a copy of the agent, whose memory is not the caller's to read.
    let is_private = file.metadata().map_err(failed)?.mode() & 0o004 == 0;
    if is_private && fstatfs(&file).is_ok_and(|filesystem| filesystem.f_type == PROC_SUPER_MAGIC) {
        return Err(failed(ErrorKind::PermissionDenied.into()));
    }
    opened();
    let output = File::from(io::stdout().as_fd().try_clone_to_owned().map_err(failed)?);
    io::copy(&mut file, &mut io::BufWriter::with_capacity(stockade_wire::MAX_DATA, output)).map(drop).map_err(failed)
}

/// Replaces the file with standard input, all or nothing, and makes its folders. It keeps its mode.
pub fn write(path: &Path, opened: impl Fn()) -> Result<(), Failure> {
    let failed = |error: io::Error| failure("write", path, &error);
    let (target, old) = match fs::canonicalize(path) {
        Ok(target) => (target, Some(fs::metadata(path).map_err(failed)?)),
        Err(error) if error.kind() == ErrorKind::NotFound => (std::path::absolute(path).map_err(failed)?, None),
        Err(error) => return Err(failed(error)),
    };
    let names_a_file = target.file_name().is_some() && !path.as_os_str().as_encoded_bytes().ends_with(b"/");
    let folder = target.parent().filter(|_| names_a_file && old.as_ref().is_none_or(|old| old.is_file()));
    let folder = folder.ok_or_else(|| not_a_file(path))?;
    if old.is_some() {
        access(&target, Access::WRITE_OK).map_err(|error| failed(error.into()))?;
    }
    fs::create_dir_all(folder).map_err(failed)?;

    let nanos = std::time::UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos();
    let draft_path = folder.join(format!(".stockade-{}-{nanos:x}", std::process::id()));
    let mut draft = File::create_new(&draft_path).map_err(failed)?;
    let mut replace = || {
        if let Some(old) = &old {
            let _ = fchown(&draft, Some(old.uid()), Some(old.gid()));
            draft.set_permissions(old.permissions())?;
        }
        opened();
        upload::receive(&mut io::stdin().lock(), &mut draft)?;
        fs::rename(&draft_path, &target)
    };
    replace().map_err(|error| {
        let _ = fs::remove_file(&draft_path);
        failed(error)
    })
}
