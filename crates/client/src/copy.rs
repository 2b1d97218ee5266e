//! Copies between this machine and a sandbox, naming the copy as `cp -a` does. Either way it travels as a tar archive.

use std::ffi::OsStr;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use hyper::Method;
use stockade_api::files::{AtPath, FileType, RawPath};
use stockade_api::{Code, Error, Result};
use stockade_archive::{Source, Target};

use crate::{RemoteFiles, bridge};

/// In bytes of archive.
#[derive(Default)]
pub struct Progress {
    pub done: AtomicU64,
    /// An estimate, and 0 until there is one.
    pub total: AtomicU64,
}

pub struct Copy {
    pub files: RemoteFiles,
    pub user: Option<String>,
    pub progress: Arc<Progress>,
}

/// The folder to unpack into, and the name for a source that is not a folder.
struct Place {
    folder: PathBuf,
    name: Option<PathBuf>,
}

/// `source/.` means a folder's content. A destination that is a folder already takes the source under its own name.
fn place(source: &Path, is_folder: bool, destination: &Path, is_taken_by_folder: bool) -> Place {
    let ends_with = |path: &Path, end: &[u8]| path.as_os_str().as_bytes().ends_with(end);
    let own_name = source.file_name().filter(|_| !ends_with(source, b"/.") && source != Path::new("~"));
    let goes_inside = is_taken_by_folder || (!is_folder && ends_with(destination, b"/"));
    let path = own_name.filter(|_| goes_inside).map_or_else(|| destination.into(), |name| destination.join(name));
    match path.file_name().filter(|_| !is_folder) {
        Some(name) => Place { folder: path.with_file_name("."), name: Some(name.into()) },
        None => Place { folder: path, name: None },
    }
}

fn local(error: io::Error) -> Error {
    let code = match error.kind() {
        io::ErrorKind::NotFound => Code::PathNotFound,
        io::ErrorKind::PermissionDenied => Code::PermissionDenied,
        io::ErrorKind::StorageFull => Code::DiskFull,
        _ => Code::InvalidRequest,
    };
    Error::new(code, format!("cannot copy: {error}"), "check that path on this machine; a sandbox's is written ID:PATH")
}

pub(crate) struct Counted<W>(pub W, pub Arc<Progress>);

impl<W: Write> Write for Counted<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes).inspect(|count| _ = self.1.done.fetch_add(*count as u64, Relaxed))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

impl Copy {
    pub async fn upload(&self, from: &Path, to: &Path) -> Result<()> {
        let is_taken = match self.files.stat(&self.at(&to.join("."))).await {
            Err(error) if error.code == Code::PathNotFound => false,
            found => found.map(|_| true)?,
        };
        let Place { folder, name } = place(from, from.symlink_metadata().is_ok_and(|it| it.is_dir()), to, is_taken);
        let source = Source::new(from, name.as_deref().map_or(OsStr::new(""), Path::as_os_str)).map_err(local)?;
        let measured = tokio::task::spawn_blocking(move || source.measure().map(|total| (source, total))).await;
        let (source, total) = measured.map_err(Error::internal)?.map_err(local)?;
        self.progress.total.store(total, Relaxed);

        let ((writer, body), progress) = (bridge::body(), self.progress.clone());
        let pack = move || source.pack(Counted(writer.clone(), progress)).inspect_err(|_| writer.fail());
        let packing = tokio::task::spawn_blocking(pack);
        match self.files.send(Method::PUT, "/archive", &self.at(&folder), body).await {
            Ok(reply) => reply.discard().await,
            Err(error) => Err(bridge::cause(error, packing, local).await),
        }
    }

    /// The sandbox has no say in the name of the copy, and nothing lands outside it.
    pub async fn download(&self, from: &Path, to: &Path) -> Result<()> {
        let kind = self.files.stat(&self.at(from)).await?.kind;
        // An earlier copy may have left a symlink there. Only a final `/` says to follow one, and then this is false.
        let is_link = to.is_symlink();
        let Place { folder, name } = place(from, kind == FileType::Folder, to, to.is_dir() && !is_link);
        let is_inner_link = name.is_none() && folder != to && folder.is_symlink();
        if (is_link && kind != FileType::Symlink) || is_inner_link {
            let message =
                format!("{:?} is a symlink, so nothing is copied through it", if is_link { to } else { &folder });
            return Err(Error::invalid(
                message,
                "remove it; or if you trust where it leads, write it with a final `/`",
            ));
        }
        let mut reply = self.files.read_archive(&self.at(from)).await?;
        self.progress.total.store(reply.estimated_size.unwrap_or(0), Relaxed);

        let (sender, archive) = bridge::reader();
        let unpacking = tokio::task::spawn_blocking(move || {
            Target { folder: &folder, only: name.as_deref().map(Path::as_os_str), keeps_privileges: false }
                .unpack(archive)
        });
        let receive = async move {
            while let Some(chunk) = reply.chunk().await? {
                self.progress.done.fetch_add(chunk.len() as u64, Relaxed);
                if sender.send(chunk).await.is_err() {
                    break;
                }
            }
            Ok(())
        };
        let received: Result<()> = receive.await;
        received.and(unpacking.await.map_err(Error::internal)?.map_err(local))
    }

    fn at(&self, path: &Path) -> AtPath {
        AtPath { path: RawPath(path.as_os_str().as_bytes().into()), user: self.user.clone() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_copy_is_named_as_cp_names_it() {
        for (source, is_folder, destination, is_taken, expected) in [
            ("a/f", false, "new", false, ". new"),
            ("a/f", false, "old", true, "old/. f"),
            ("a/f", false, "new/", false, "new/. f"),
            ("a/d", true, "new/", false, "new/ "),
            ("a/d/", true, "old", true, "old/d "),
            ("a/d/.", true, "old", true, "old "),
            ("..", true, "old", true, "old "),
        ] {
            let Place { folder, name } = place(source.as_ref(), is_folder, destination.as_ref(), is_taken);
            assert_eq!(format!("{} {}", folder.display(), name.unwrap_or_default().display()), expected);
        }
    }
}
