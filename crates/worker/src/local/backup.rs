//! Backs up all that this host keeps while its sandboxes run, and restores that to an empty data directory.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use stockade_api::{Code, Error, Result, SnapshotId};
use stockade_runtime::{Container, Runtime};
use tokio::runtime::Handle;

use super::LocalWorker;
use super::instance::{self, OWNER};
use super::sandbox::Sandbox;
use crate::backup::{self, Place, Writer};
use crate::pipes::{reader, stream_of};
use crate::{ByteStream, Purpose, Storage, blocking, reviews, space};

fn failed(error: io::Error) -> Error {
    Error::data_io("make the backup", &error)
}

fn at(kind: &str, id: &impl std::fmt::Display) -> impl FnOnce(Error) -> Error {
    move |error| Error { message: format!("at {kind} {id}: {}", error.message), ..error }
}

impl LocalWorker {
    pub(super) async fn begin_backup(self: Arc<Self>, files: Vec<(String, ByteStream)>) -> Result<ByteStream> {
        let images = self.images.clone();
        let (mut trees, holds) = blocking(move || images.hold_all()).await?.map_err(failed)?;
        let sandboxes: Vec<_> = self.sandboxes.lock().values().cloned().collect();
        let snapshots: Vec<_> = self.snapshots.lock().clone().into_iter().collect();
        let parts = sandboxes.iter().map(|it| &it.parts).chain(snapshots.iter().map(|(_, it)| &it.parts));
        trees.extend(parts.filter_map(|it| Some(it.workspace.as_ref()?.dir().into())));
        let files: Vec<_> = files.into_iter().map(|(name, content)| (name, reader(content))).collect();

        let write = move |output: &mut dyn Write| {
            let (_holds, runtime) = (holds, &*self.factory.runtime);
            let mut writer = Writer::begin(runtime, output).map_err(failed)?;
            files.into_iter().try_for_each(|(name, it)| writer.bundle.section(&name, it)).map_err(failed)?;
            trees.iter().try_for_each(|it| writer.tree(it, &Place::At(self.relative(it)))).map_err(failed)?;
            sandboxes
                .iter()
                .try_for_each(|it| self.add_sandbox(&mut writer, it).map_err(at("sandbox", &it.blueprint.id)))?;
            for (id, snapshot) in &snapshots {
                let (is_there, dir) = (snapshot.is_there.blocking_read(), self.snapshot_dir(id));
                if *is_there && snapshot.purpose == Purpose::Keeping {
                    self.add_disk(&mut writer, &dir, &Place::DiskOf(self.relative(&dir)))
                        .map_err(at("snapshot", id))?;
                }
            }
            for volume in fs::read_dir(self.factory.data_dir.join("volumes")).map_err(failed)? {
                let volume = volume.map_err(failed)?;
                self.add_volume(&mut writer, &volume.path()).map_err(at("volume", &volume.file_name().display()))?;
            }
            writer.bundle.finish().map_err(failed)
        };
        Ok(stream_of(|output| write(output).inspect_err(|error| tracing::error!(%error, "a backup has ended early"))))
    }

    fn relative(&self, path: &Path) -> PathBuf {
        path.strip_prefix(&self.factory.data_dir).unwrap_or(path).into()
    }

    fn add_disk(&self, writer: &mut Writer<impl Write>, from: &Path, place: &Place) -> Result<()> {
        self.factory.runtime.disk_path(from, false).and_then(|disk| writer.tree(&disk, place)).map_err(failed)
    }

    /// One that is deleted meanwhile is left out.
    fn add_sandbox(&self, writer: &mut Writer<impl Write>, sandbox: &Sandbox) -> Result<()> {
        let (id, dir, copy, tasks) =
            (&sandbox.blueprint.id, &sandbox.instance.dir, SnapshotId::random()?, Handle::current());
        if let Err(error) = tasks.block_on(self.snapshot(id, &copy, Purpose::Reading)) {
            let _turn = sandbox.disk_turn.blocking_lock();
            return if sandbox.instance.exists() { Err(error) } else { Ok(()) };
        }
        let added = self.add_disk(writer, &self.snapshot_dir(&copy), &Place::DiskOf(self.relative(dir)));
        tasks.block_on(self.delete_snapshot(&copy)).and(added)?;
        let _turn = sandbox.disk_turn.blocking_lock();

        let reviews = fs::read_dir(dir.join(reviews::FOLDER)).into_iter().flatten().flatten().map(|it| it.path());
        let owner = Some(dir.join(OWNER)).filter(|it| it.is_symlink());
        reviews.chain(owner).try_for_each(|it| writer.tree(&it, &Place::At(self.relative(&it)))).map_err(failed)
    }

    /// The same goes for a volume.
    fn add_volume(&self, writer: &mut Writer<impl Write>, dir: &Path) -> Result<()> {
        // An instance with no owner goes at the next start, whatever happens.
        let (runtime, copy) = (&self.factory.runtime, self.factory.blank()?.dir);
        let make = || {
            space::require(&self.factory.data_dir, runtime.disk_bytes(dir).map_err(failed)?, self.factory.headroom)?;
            fs::create_dir(&copy).and_then(|()| runtime.copy_volume(dir, &copy)).map_err(failed)
        };
        let added = match make() {
            Ok(()) => self.add_disk(writer, &copy, &Place::VolumeOf(self.relative(dir))),
            Err(_) if !runtime.disk_path(dir, true).map_err(failed)?.exists() => Ok(()),
            Err(error) => Err(error),
        };
        runtime.remove(&copy, None).map_err(failed).and(added)
    }
}

/// In a data directory from a restore's start until its end.
pub const RESTORING: &str = "restoring";

/// The caller must hold the lock on `data_dir`. `last` gets its name once all else is on the disk and `finish` has run,
/// and a failure leaves the folder as it was.
pub fn restore(
    data_dir: &Path,
    archive: impl Read + Send,
    last: &str,
    finish: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let list = || fs::read_dir(data_dir)?.map(|it| Ok(it?.path())).collect::<io::Result<BTreeSet<_>>>();
    let runtime = Container::new(data_dir).map_err(|error| instance::unsupported(data_dir, &error))?;
    let (last, draft) = (data_dir.join(last), data_dir.join(RESTORING));
    let before = list().map_err(|error| Error::data_io("read the data directory", &error))?;
    let keep = |path: PathBuf, content: &mut dyn Read| {
        // The operator's own settings stay.
        match if path == last { File::create(&draft) } else { File::create_new(&path) } {
            Err(_) if before.contains(&path) => Ok(()),
            file => io::copy(content, &mut file?).map(drop),
        }
    };
    let flush = || Ok(rustix::fs::syncfs(File::open(data_dir)?)?);
    let unpack = || {
        File::create(&draft).and_then(|_| backup::unpack(&runtime, data_dir, archive, keep))?;
        (draft.metadata()?.len() > 0).then_some(()).ok_or_else(|| io::Error::other("it has no database"))
    };
    let commit = || flush().and_then(|()| fs::rename(&draft, &last)).and_then(|()| flush());
    let restored = unpack().map_err(not_restored).and_then(|()| finish()).and_then(|()| commit().map_err(not_restored));
    for path in list().unwrap_or_default().difference(&before).filter(|_| restored.is_err()) {
        let _ = fs::remove_file(path).or_else(|_| runtime.remove_tree(path));
    }
    restored
}

fn not_restored(error: io::Error) -> Error {
    let why = error.to_string().replace(char::is_control, " ");
    match error.kind() {
        io::ErrorKind::StorageFull => Error::data_disk_full(error),
        _ => Error::new(
            Code::InvalidRequest,
            format!("cannot restore the backup: {why:.400}"),
            "give a whole, uncompressed one, as the same kind of user that made it",
        ),
    }
}
