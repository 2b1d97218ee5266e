//! Exports and imports sandboxes. What travels is their files, never a disk image, which no kernel should be made to mount.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::{fs, slice};

use stockade_api::{Code, Error, Result, SandboxId, SnapshotId, WORKSPACE_PATH};
use stockade_archive::TRAILER;
use stockade_changes::{Goal, Seen, Stack, Task};
use stockade_image::inside::{self, Owners, Usage};
use stockade_policy::Files;
use stockade_runtime::Runtime;

use super::instance::{Factory, Fittings};
use super::sandbox::Parts;
use super::{LocalWorker, reviews};
use crate::images::Images;
use crate::pipes::{piped, reader, stream_of};
use crate::workspace::Workspaces;
use crate::{Arrived, Blueprint, ByteStream, Presets, Purpose, Storage, Upload, blocking, bundle};

const MANIFEST: &str = "sandbox.json";
const IMAGE: &str = "image.tar";
const WORKSPACE: &str = "workspace.tar";

fn changes_of(overlay: &str) -> String {
    format!("changes/{overlay}.tar")
}

fn bad_archive(error: io::Error) -> Error {
    match (error.kind(), error.get_ref().and_then(|inner| inner.downcast_ref::<Error>())) {
        (_, Some(ours)) => ours.clone(),
        (io::ErrorKind::StorageFull | io::ErrorKind::FileTooLarge, _) => {
            Error::new(Code::TooLarge, "the sandbox's files do not fit its disk", "import it with a larger `disk_mib`")
        }
        _ => {
            let why = error.to_string().replace(char::is_control, " ");
            Error::invalid(
                format!("cannot import the archive: {why:.400}"),
                "give a whole, uncompressed one from `stockade export`",
            )
        }
    }
}

fn send(
    runtime: &dyn Runtime,
    dir: &Path,
    task: &Task,
    name: &str,
    bundle: &mut bundle::Writer<impl Write>,
) -> Result<()> {
    let text = reviews::text(task)?;
    let (packed, sent) = piped(|pipe| runtime.read_disk(dir, text, pipe.into()), |pipe| bundle.section(name, pipe))?;
    sent.and(packed).map(drop).map_err(|error| reviews::unreadable("export the sandbox", &error))
}

impl LocalWorker {
    pub(super) async fn export_sandbox(&self, id: &SandboxId, manifest: Vec<u8>) -> Result<ByteStream> {
        let (sandbox, snapshot) = (self.find(id)?, SnapshotId::random()?);
        let seen = match self.images.owners {
            Owners::Exact => Seen::Same,
            Owners::Shifted => Seen::Shifted,
            Owners::Flat => {
                sandbox.parts.image.as_ref().map_or(Seen::All(1000, 1000), |it| Seen::All(it.ids.0, it.ids.1))
            }
        };
        let full = |_| Error::new(Code::ServerFull, "too many exports are under way", "retry shortly");
        let (mut whole, turn) =
            (self.task(&sandbox, Goal::Rehearse)?, self.exports.clone().try_acquire_owned().map_err(full)?);
        let (bytes, _) = self.snapshot(id, &snapshot, Purpose::Reading).await?;
        // An instance with no owner goes at the next start, whatever happens.
        let copy = self.instance_from(&snapshot).await;
        let (copy, runtime) = (self.delete_snapshot(&snapshot).await.and(copy)?, self.factory.runtime.clone());
        whole.most_bytes = whole.most_bytes.max(2 * bytes);
        // Once the reply has begun, there is no way left to say why it fails.
        let rehearsal = reviews::text(&whole)?;
        let rehearse = copy.with_factory(|factory, dir| {
            factory.runtime.read_disk(dir, rehearsal, fs::File::open("/dev/null")?.into())
        });
        if let Err(error) =
            rehearse.await.and_then(|it| it.map_err(|error| reviews::unreadable("export the sandbox", &error)))
        {
            copy.discard().await;
            return Err(error);
        }
        let parts = sandbox.parts.clone();
        Ok(stream_of(move |output| {
            let task = |stack: &Stack, most_bytes| Task {
                stacks: slice::from_ref(stack).into(),
                hidden: whole.hidden.clone(),
                most_bytes,
                goal: Goal::Export(seen),
                ..whole
            };
            let write = || {
                let mut bundle = bundle::Writer::new(output);
                bundle.section(MANIFEST, &manifest[..]).map_err(Error::internal)?;
                if let Some(image) = &parts.image {
                    // Less the top layer, which each server makes for itself.
                    let stack = Stack { at: "/".into(), upper: None, lower: image.layers[1..].into() };
                    send(&*runtime, &copy.dir, &task(&stack, u64::MAX), IMAGE, &mut bundle)?;
                }
                if let Some(layer) = &parts.workspace {
                    let stack = Stack { at: WORKSPACE_PATH.into(), upper: None, lower: vec![layer.files()] };
                    send(&*runtime, &copy.dir, &task(&stack, u64::MAX), WORKSPACE, &mut bundle)?;
                }
                for stack in &whole.stacks {
                    let name = stack.upper.iter().flatten().next().unwrap_or_default().to_string_lossy();
                    send(&*runtime, &copy.dir, &task(stack, whole.most_bytes), &changes_of(&name), &mut bundle)?;
                }
                bundle.finish().map_err(Error::internal)
            };
            let written = write();
            let _ = (runtime.remove(&copy.dir, None), turn);
            written.inspect_err(|error| tracing::warn!(%error, "an export has ended early"))
        }))
    }

    pub(super) async fn import_sandbox(
        &self,
        mut blueprint: Blueprint,
        presets: Option<Presets>,
        upload: Upload,
        archive: ByteStream,
    ) -> Result<Arrived> {
        self.factory.require_space()?;
        let (instance, archive) = (self.factory.blank()?, reader(self.factory.metered(archive, u64::MAX)));
        let mut arrival = Arrival {
            parts: Parts { image: self.image(&blueprint).await?, workspace: None },
            arrived: Arrived::default(),
            protected: {
                let Files { read_only, hidden } = blueprint.grant.files();
                read_only.into_iter().chain(hidden).map(PathBuf::from).collect()
            },
            factory: self.factory.clone(),
            images: self.images.clone(),
            workspaces: self.workspaces.clone(),
        };
        let (dir, disk_mib) = (instance.dir.clone(), blueprint.limits.disk_mib);
        let unpacked =
            blocking(move || arrival.unpack(&dir, disk_mib, presets, &upload, archive).map(|()| arrival)).await;
        let (Arrival { parts, arrived, .. }, network) =
            match unpacked.flatten().and_then(|it| Ok((it, self.network(&mut blueprint)?))) {
                Ok(both) => both,
                Err(error) => {
                    instance.discard().await;
                    return Err(error);
                }
            };
        blueprint.image = arrived.image.as_ref().map(|image| image.id.clone()).or(blueprint.image);
        blueprint.workspace.clone_from(&arrived.workspace);
        let id = blueprint.id.clone();
        self.insert(instance, network, blueprint, parts, None);
        let sandbox = self.find(&id)?;
        sandbox.instance.assign(&id)?;
        let flushed = sandbox.instance.with_factory(|factory, dir| factory.runtime.flush_disk(dir)).await?;
        flushed.map(|()| arrived).map_err(|error| Error::data_io("flush the disk", &error))
    }
}

struct Arrival {
    parts: Parts,
    arrived: Arrived,
    /// By its policy.
    protected: Vec<PathBuf>,
    factory: Arc<Factory>,
    images: Arc<Images>,
    workspaces: Arc<Workspaces>,
}

impl Arrival {
    fn unpack(
        &mut self,
        dir: &Path,
        disk_mib: u64,
        mut presets: Option<Presets>,
        upload: &Upload,
        archive: impl Read + Send,
    ) -> Result<()> {
        let (mut bundle, mut has_root) = (bundle::Reader::new(archive), false);
        let refuse = |why: String| Err(bad_archive(io::Error::other(why)));
        fs::create_dir(dir).map_err(|error| Error::data_io("make the sandbox's folder", &error))?;
        while let Some(section) = bundle.next_section().map_err(bad_archive)? {
            match section.as_str() {
                MANIFEST => {}
                IMAGE => {
                    let Some(presets) = presets.take() else { continue };
                    let image = self.images.import_flat(&mut bundle, presets)?;
                    let fitted = self.images.fitted(&image.id);
                    self.images.settle(&image.id);
                    (self.parts.image, self.arrived.image) = (Some(fitted?.into()), Some(image));
                }
                _ if presets.is_some() => return refuse("it lacks its image".into()),
                WORKSPACE if self.parts.workspace.is_none() && !has_root => {
                    let id = self.workspaces.store(upload, &mut bundle)?.id;
                    self.parts.workspace = Some(self.workspaces.hold(&upload.project, &id)?);
                    self.arrived.workspace = Some(id);
                }
                _ => {
                    let fittings = Fittings::new(&self.parts, &Default::default(), Default::default());
                    let overlays = self.factory.overlays(&fittings).map_err(Error::internal)?;
                    let (mut changes, is_root) = (BufReader::new(&mut bundle), section == changes_of("root"));
                    // The root's makes the disk, even if it is empty.
                    if !is_root && changes.fill_buf().map_err(bad_archive)? == TRAILER {
                        continue;
                    }
                    let Some(overlay) = overlays.iter().find(|it| changes_of(&it.name) == section) else {
                        return refuse(format!("its template here has no place for {section:.80}"));
                    };
                    let mount_points =
                        overlays.iter().skip(1).map(|it| &*it.name).chain(["proc", "sys", "dev"]).filter(|_| is_root);
                    let top = Path::new("/").join(if is_root { "" } else { &overlay.name });
                    let below = self.protected.iter().filter_map(|path| {
                        path.strip_prefix(&top).ok().or(top.starts_with(path).then_some("".as_ref()))
                    });
                    let protected =
                        below.chain(mount_points.map(Path::new)).map(|path| Path::new("/").join(path)).collect();
                    let most = Usage { bytes: disk_mib << 20, entries: u64::MAX };
                    let task =
                        serde_json::to_string(&inside::Task::Restore { owners: self.images.owners, most, protected })
                            .map_err(Error::internal)?;
                    let apply = |pipe: io::PipeReader| {
                        self.factory.runtime.write_disk(dir, disk_mib, overlay, task, pipe.into())
                    };
                    let (fed, applied) = piped(|mut pipe| io::copy(&mut changes, &mut pipe), apply)?;
                    let fed =
                        fed.or_else(|error| if error.kind() == io::ErrorKind::BrokenPipe { Ok(0) } else { Err(error) });
                    fed.and(applied).map_err(bad_archive)?;
                    has_root |= is_root;
                }
            }
        }
        if has_root { Ok(()) } else { refuse("it lacks the sandbox's files".into()) }
    }
}
