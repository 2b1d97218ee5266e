//! The worker for this host.

mod admission;
mod images;
mod instance;
mod isolate;
mod memory;
mod meters;
mod network;
mod overcommit;
mod pool;
mod reviews;
mod sandbox;
mod startup;
mod storage;
mod transfer;

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::atomic::Ordering;
use std::sync::{Arc, OnceLock, Weak};
use std::time::Duration;
use std::{fs, io};

use admission::Admission;
use async_trait::async_trait;
use futures_util::FutureExt;
use futures_util::future::join_all;
use instance::{Factory, Fittings, Instance};
pub use isolate::diagnose as diagnose_isolate;
use isolate::{Interruption, Isolate};
use network::Network;
use parking_lot::Mutex;
use pool::Pool;
use sandbox::{Parts, Sandbox};
use stockade_api::{Code, Error, Limit, Limits, ProcessId, Result, SandboxId, SnapshotId, Tier, Workspace};
use stockade_api::{Offsets, Outcome, Process, TerminalSize};
use stockade_egress::{Authority, Outside, Overseer, Surroundings};
use stockade_isolate::Engines;
use stockade_policy::{Grant, Sources};
use stockade_runtime::{Container, OutputLimits, Runtime};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::gpus::Gpus;
use crate::guest::Guest;
use crate::images::{Fitted, ImageSettings, Images};
use crate::packages::PackageTools;
use crate::template::HostTemplate;
use crate::workspace::{Layer, Workspaces};
use crate::{Blueprint, ByteStream, Cell, Command, Connection, Content, Events, FileRequest, Offer, Presence};
use crate::{GpuSettings, ImageStore, Launch, Startup, Upload, Warm, Worker, blocking, space};

const REPORT_TRAFFIC_EVERY: Duration = Duration::from_secs(1);

/// Each has a copy of a disk.
const EXPORTS_AT_ONCE: usize = 16;

pub struct Settings {
    /// How many sandboxes wait, started, for a create with `pool_limits` and no workspace.
    pub pool: usize,
    pub pool_limits: Limits,
    pub max_running: usize,
    pub max_waiting: usize,
    pub headroom_mib: u64,
    /// How much output is kept for one process, and for all of a sandbox's.
    pub process_output_bytes: u64,
    pub sandbox_output_bytes: u64,
    pub outside: Arc<Outside>,
    pub authority: Authority,
    pub images: ImageSettings,
    pub gpus: GpuSettings,
    pub allows_emulation: bool,
}

pub struct LocalWorker {
    offer: Offer,
    factory: Arc<Factory>,
    admission: Admission,
    pool: Pool,
    /// It fills once that tier has been used.
    gvisor_pool: (Pool, std::sync::Once),
    allows_emulation: bool,
    pool_limits: Limits,
    warm: Mutex<Vec<(Warm, Pool)>>,
    gpus: Gpus,
    workspaces: Arc<Workspaces>,
    images: Arc<Images>,
    sandboxes: Arc<Sandboxes>,
    isolates: Arc<Isolates>,
    engines: Arc<Engines>,
    snapshots: Mutex<HashMap<SnapshotId, Arc<storage::Snapshot>>>,
    exports: Arc<Semaphore>,
    packages: PackageTools,
    outside: Arc<Outside>,
    authority: Arc<Authority>,
    overseer: OnceLock<Arc<dyn Overseer>>,
}

type Sandboxes = Mutex<HashMap<SandboxId, Arc<Sandbox>>>;
type Isolates = Mutex<HashMap<SandboxId, Arc<Isolate>>>;

impl LocalWorker {
    /// The caller must hold the lock on `data_dir`, which is an absolute path, and have started no child process.
    pub fn open(data_dir: &Path, settings: Settings) -> Result<Self> {
        let failed = |error: io::Error| Error::data_io("prepare the data directory", &error);
        for folder in ["run", "sandboxes", "snapshots", "templates", "volumes", "workspaces"] {
            fs::create_dir_all(data_dir.join(folder)).map_err(failed)?;
        }
        spread_out(&data_dir.join("sandboxes"));
        let runtime = Container::new(data_dir).map_err(|error| instance::unsupported(data_dir, &error))?;
        let able = runtime.capabilities();
        let trusted = settings.authority.certificate_pem() + &settings.outside.trusted_pem();
        let template = HostTemplate::new(data_dir, able.layer_user, trusted.clone())?;
        let outside = settings.outside.clone();
        let fetch = move |url: String| outside.clone().fetch(url).boxed();
        let enforced = [able.limits_cpus, able.limits_memory, able.limits_disk, able.limits_pids];
        let limits = [Limit::Cpus, Limit::MemoryMib, Limit::DiskMib, Limit::Pids].into_iter().zip(enforced);
        let offer = Offer {
            worker: "local".into(),

            gpus: settings.gpus.devices.clone(),
            unenforced: limits.filter(|(_, enforced)| !enforced).map(|(limit, _)| limit).collect(),
            largest: largest_limits(data_dir).map_err(failed)?,
        };
        let headroom = settings.headroom_mib.saturating_mul(1 << 20);
        let (runtime, room) = (Arc::new(runtime), space::room(data_dir, headroom)?.into());
        let images = Images::open(data_dir.join("images"), runtime.clone(), settings.images, headroom, trusted)
            .map_err(failed)?;
        let output = OutputLimits {
            process_bytes: settings.process_output_bytes,
            sandbox_bytes: settings.sandbox_output_bytes,
            headroom_bytes: headroom,
        };
        let factory = Arc::new(Factory { runtime, template, data_dir: data_dir.into(), headroom, output, room });
        let pool_of =
            |tier| Pool::new(tier, factory.clone(), settings.pool, settings.pool_limits, None, Startup::default());
        Ok(Self {
            offer,
            admission: Admission::new(settings.max_running, settings.max_waiting),
            pool: pool_of(Tier::Container),
            gvisor_pool: (pool_of(Tier::Gvisor), std::sync::Once::new()),
            allows_emulation: settings.allows_emulation,
            pool_limits: settings.pool_limits,
            warm: Mutex::default(),
            gpus: Gpus::new(settings.gpus)?,
            workspaces: Arc::new(
                Workspaces::open(data_dir.join("workspaces"), able.layer_user, headroom).map_err(failed)?,
            ),
            images: images.into(),
            sandboxes: Arc::default(),
            isolates: Arc::default(),
            engines: Engines::new(data_dir).into(),
            snapshots: Mutex::default(),
            exports: Semaphore::new(EXPORTS_AT_ONCE).into(),
            packages: PackageTools::new(Arc::new(fetch)),
            outside: settings.outside,
            authority: settings.authority.into(),
            overseer: OnceLock::new(),
            factory,
        })
    }

    fn find(&self, id: &SandboxId) -> Result<Arc<Sandbox>> {
        let found = self.sandboxes.lock().get(id).cloned();
        found.ok_or_else(|| self.isolate(id).map_or_else(|| Error::sandbox_not_found(id), |_| isolate::only_one_call()))
    }

    fn isolate(&self, id: &SandboxId) -> Option<Arc<Isolate>> {
        self.isolates.lock().get(id).cloned()
    }

    fn guest(&self, id: &SandboxId) -> Result<Guest> {
        self.find(id)?.guest()
    }

    fn insert(
        &self,
        instance: Instance,
        network: Network,
        blueprint: Blueprint,
        parts: Parts,
        slot: Option<OwnedSemaphorePermit>,
    ) {
        instance.limit_growth_at_first();
        let mut defaults = parts.defaults(&self.factory.template);
        defaults.env.extend(self.gpus.edits(&blueprint.gpus).unwrap_or_default().env);
        let (id, defaults) = (blueprint.id.clone(), defaults.into());
        let (slot, (interpreters, is_restarted, is_paused, disk_turn)) = (Mutex::new(slot), Default::default());
        self.sandboxes.lock().insert(
            id,
            Arc::new(Sandbox {
                instance,
                network,
                blueprint,
                parts,
                defaults,
                slot,
                interpreters,
                is_restarted,
                is_paused,
                disk_turn,
            }),
        );
    }

    fn network(&self, blueprint: &mut Blueprint) -> Result<Network> {
        let overseer = self.overseer.get().cloned().ok_or_else(|| Error::internal("the worker has not reconciled"))?;
        Ok(Network::new(
            blueprint,
            Surroundings { outside: self.outside.clone(), authority: self.authority.clone(), overseer },
        ))
    }

    fn layer(&self, blueprint: &Blueprint) -> Result<Option<Layer>> {
        blueprint.workspace.as_ref().map(|id| self.workspaces.hold(&blueprint.project, id)).transpose()
    }

    async fn image(&self, blueprint: &Blueprint) -> Result<Option<Arc<Fitted>>> {
        let (Some(id), images) = (blueprint.image.clone(), self.images.clone()) else { return Ok(None) };
        blocking(move || images.fitted(&id)).await?.map(|fitted| Some(fitted.into()))
    }

    fn pool_for(&self, blueprint: &Blueprint, launch: &Launch) -> Option<Pool> {
        let image = match (blueprint.tier, &blueprint.image) {
            (Tier::Container, Some(image)) => image,
            (Tier::Container, None) => return Some(self.pool.clone()),
            (Tier::Gvisor, None) => return Some(self.gvisor_pool.0.clone()),
            _ => return None,
        };
        let fits = |it: &Warm| {
            it.image == *image
                && it.project.as_ref().is_none_or(|own| *own == blueprint.project)
                && it.startup == launch.startup
                && !(launch.needs_env && it.startup.start.is_some())
        };
        self.warm.lock().iter().find(|(warm, _)| fits(warm)).map(|(_, pool)| pool.clone())
    }

    async fn recover(&self, dir: PathBuf, blueprint: Option<Blueprint>) -> Option<(SandboxId, Presence)> {
        let instance = Instance::at(self.factory.clone(), dir);
        let Some(mut blueprint) = blueprint else {
            instance.discard().await;
            return None;
        };
        let is_running = instance.adopt().await;
        let presence = match is_running {
            true => Presence::Running,
            false if blueprint.is_paused && stockade_runtime::memory::exists(&instance.dir) => Presence::Saved,
            false => Presence::DiskOnly,
        };
        let found = (blueprint.id.clone(), presence);
        let slot = is_running.then(|| self.admission.force_slot()).flatten();
        // Without its image it cannot start again, and says why then.
        let parts = Parts {
            image: self.image(&blueprint).await.ok().flatten(),
            workspace: self.layer(&blueprint).ok().flatten(),
        };
        let network = self.network(&mut blueprint).ok()?;
        if is_running && let Err(error) = network.open(&instance) {
            tracing::error!(sandbox = blueprint.id.as_str(), %error, "an adopted sandbox has no network");
        }
        let is_paused = blueprint.is_paused;
        self.insert(instance, network, blueprint, parts, slot);
        // The last server may have ended halfway through a pause, or during a snapshot.
        if is_running && let Err(error) = self.set_paused(&found.0, is_paused).await {
            tracing::error!(sandbox = found.0.as_str(), %error, "an adopted sandbox is neither paused nor resumed");
        }
        Some(found)
    }
}

/// Asks ext4 to put each sandbox's folder in a block group of its own. Sharing one makes a burst of creates a fifth
/// slower on a disk without a journal, where each new file searches past all the recently deleted ones.
fn spread_out(dir: &Path) {
    use rustix::fs::{IFlags, ioctl_getflags, ioctl_setflags};
    let _ = fs::File::open(dir).map(|dir| ioctl_setflags(&dir, ioctl_getflags(&dir)? | IFlags::TOPDIR));
}

async fn report_traffic(sandboxes: &Sandboxes, isolates: &Isolates, is_last: bool) {
    let mut all: Vec<_> = sandboxes.lock().values().map(|sandbox| sandbox.network.egress.clone()).collect();
    all.extend(isolates.lock().values().map(|isolate| isolate.network.egress.clone()));
    for egress in all {
        egress.report(is_last).await;
    }
}

async fn keep_reporting(sandboxes: Weak<Sandboxes>, isolates: Weak<Isolates>) {
    while let Some((sandboxes, isolates)) = sandboxes.upgrade().zip(isolates.upgrade()) {
        report_traffic(&sandboxes, &isolates, false).await;
        tokio::time::sleep(REPORT_TRAFFIC_EVERY).await;
    }
}

fn largest_limits(data_dir: &Path) -> io::Result<Limits> {
    let (memory, disk) = (rustix::system::sysinfo(), rustix::fs::statvfs(data_dir)?);
    Ok(Limits {
        cpus: std::thread::available_parallelism()?.get().max(64) as f64,
        memory_mib: (memory.totalram * u64::from(memory.mem_unit)) >> 20,
        disk_mib: (disk.f_blocks * disk.f_frsize) >> 20,
        pids: 32768,
    })
}

#[async_trait]
impl Worker for LocalWorker {
    fn offer(&self) -> &Offer {
        &self.offer
    }

    async fn check_tier(&self, tier: Tier) -> Result<bool> {
        let absent = |why: &str, hint: String| {
            Error::new(Code::Unsupported, format!("this server has no `{tier}` tier{why}"), hint)
        };
        let checked = match instance::kernel_of(tier) {
            Some(kernel) => self.factory.runtime.check(kernel),
            None if tier == Tier::Container => Ok(false),
            None => {
                Some(isolate::diagnose(&self.factory.data_dir)).filter(|it| it.remedy.is_some()).map_or(Ok(false), Err)
            }
        };
        match checked {
            Err(check) => Err(absent(&format!(": {}", check.detail), check.remedy.unwrap_or_default())),
            Ok(true) if !self.allows_emulation => {
                let hint = "use `gvisor`, or a host with KVM; `serve --allow-emulation` is for tests, and no security boundary";
                Err(absent(": KVM does not work on its host", hint.into()))
            }
            Ok(is_emulated) => Ok(is_emulated),
        }
    }

    async fn carries_memory(&self, id: &SandboxId) -> bool {
        self.find(id).is_ok_and(|it| it.instance.is_resumed() || stockade_runtime::memory::exists(&it.instance.dir))
    }

    async fn reconcile(&self, keep: Vec<Blueprint>, overseer: Arc<dyn Overseer>) -> Result<Vec<(SandboxId, Presence)>> {
        self.overseer.get_or_init(|| overseer);
        let mut wanted: HashMap<SandboxId, Blueprint> = keep.into_iter().map(|it| (it.id.clone(), it)).collect();
        let on_disk = self.factory.list().map_err(|error| Error::data_io("list sandboxes", &error))?;
        let mut pending: Vec<_> =
            on_disk.into_iter().map(|(dir, owner)| (dir, owner.and_then(|id| wanted.remove(&id)))).collect();
        let mut found = Vec::new();
        while !pending.is_empty() {
            let batch = pending.split_off(pending.len().saturating_sub(32));
            found
                .extend(join_all(batch.into_iter().map(|(dir, it)| self.recover(dir, it))).await.into_iter().flatten());
        }
        if found.iter().all(|(_, presence)| *presence != Presence::Running) {
            let factory = self.factory.clone();
            blocking(move || factory.template.prune()).await?;
        }
        let runtime = self.factory.runtime.clone();
        if let Err(error) = blocking(move || runtime.sweep_disks()).await? {
            tracing::error!(%error, "cannot remove what is left of old disks");
        }
        tokio::spawn(Workspaces::keep_pruning(Arc::downgrade(&self.workspaces)));
        self.pool.start();
        tokio::spawn(keep_reporting(Arc::downgrade(&self.sandboxes), Arc::downgrade(&self.isolates)));
        tokio::spawn(overcommit::watch(self.factory.clone(), Arc::downgrade(&self.sandboxes)));
        found.extend(wanted.into_keys().map(|id| (id, Presence::Missing)));
        Ok(found)
    }

    async fn create(&self, mut blueprint: Blueprint, launch: Launch) -> Result<()> {
        let slot = self.admission.slot()?;
        self.factory.require_space()?;
        if blueprint.tier == Tier::Isolate {
            let network = self.network(&mut blueprint)?;
            let isolate = Isolate::new(blueprint.id.clone(), blueprint.limits, network, slot);
            self.isolates.lock().insert(blueprint.id, isolate.into());
            return Ok(());
        }
        let workspace = self.layer(&blueprint)?;
        if let Some(layer) = workspace.as_ref().filter(|layer| layer.size_bytes >> 20 >= blueprint.limits.disk_mib) {
            let (size, disk) = (layer.size_bytes >> 20, blueprint.limits.disk_mib);
            let message = format!("the workspace takes {size} MiB, and the sandbox's disk is limited to {disk} MiB");
            return Err(Error::new(Code::TooLarge, message, "raise `disk_mib`, or leave files out with .gitignore"));
        }
        let parts = Parts { image: self.image(&blueprint).await?, workspace };
        let (id, edits) = (blueprint.id.clone(), self.gpus.edits(&blueprint.gpus)?);
        let fittings = Fittings::new(&parts, &blueprint.grant, edits.additions)
            .with_volumes(&blueprint.volumes)
            .on(blueprint.tier);
        let network = self.network(&mut blueprint)?;
        let warm =
            match self.pool_for(&blueprint, &launch).filter(|_| fittings.is_empty() && blueprint.snapshot.is_none()) {
                Some(pool) => pool.take(&blueprint.limits).await,
                None => None,
            };
        let is_warm = warm.is_some();
        let instance = match warm {
            Some(instance) => instance,
            None => {
                let _turn = self.admission.turn().await?;
                let instance = match &blueprint.snapshot {
                    Some(snapshot) => self.instance_from(snapshot).await?,
                    None => self.factory.blank()?,
                };
                instance.start_or_discard(blueprint.limits, fittings).await?
            }
        };

        if let Err(error) = network.open(&instance).and_then(|()| instance.assign(&blueprint.id)) {
            instance.discard().await;
            return Err(error);
        }
        if blueprint.tier == Tier::Gvisor && blueprint.image.is_none() {
            self.gvisor_pool.1.call_once(|| self.gvisor_pool.0.start());
        }
        self.insert(instance, network, blueprint, parts, Some(slot));
        if !is_warm && let Err(error) = self.find(&id)?.launch(&launch, edits.library_folders.as_deref()).await {
            return self.delete(&id).await.and(Err(error));
        }
        Ok(())
    }

    async fn set_grant(&self, id: &SandboxId, grant: Grant) -> Result<()> {
        if let Some(isolate) = self.isolate(id) {
            isolate.network.adopt(grant);
            return Ok(());
        }
        let sandbox = self.find(id)?;
        sandbox.network.set_grant(&sandbox.instance, grant)
    }

    async fn package_sources(&self, group: &str) -> Result<Sources> {
        self.packages.sources(group).await
    }

    async fn set_paused(&self, id: &SandboxId, is_paused: bool) -> Result<()> {
        let sandbox = self.find(id)?;
        match sandbox.instance.link() {
            None if !is_paused && stockade_runtime::memory::exists(&sandbox.instance.dir) => {
                self.start(id, Launch::default()).await
            }
            _ => sandbox.set_paused(is_paused).await,
        }
    }

    async fn stop(&self, id: &SandboxId) -> Result<()> {
        if let Some(isolate) = self.isolate(id) {
            isolate.interrupt(Interruption::Stop);
            return Ok(());
        }
        let sandbox = self.find(id)?;
        sandbox.discard_memory().await?;
        sandbox.stop().await
    }

    async fn start(&self, id: &SandboxId, launch: Launch) -> Result<()> {
        // A stop that failed may have left it running.
        self.find(id)?.stop().await?;
        self.check_tier(self.find(id)?.blueprint.tier).await?;
        let sandbox = self.find(id)?;
        let (slot, turn) = (self.admission.slot()?, self.admission.turn().await?);
        let parts = Parts { image: self.image(&sandbox.blueprint).await?, workspace: self.layer(&sandbox.blueprint)? };
        let edits = self.gpus.edits(&sandbox.blueprint.gpus)?;
        let fittings = Fittings::new(&parts, &sandbox.network.grant.lock(), edits.additions)
            .with_volumes(&sandbox.blueprint.volumes)
            .on(sandbox.blueprint.tier);
        let disk_turn = sandbox.disk_turn.lock().await;
        reviews::forget_stamp(&sandbox.instance.dir)?;
        let started = sandbox.instance.start(sandbox.blueprint.limits, fittings).await;
        if let Err(error) = started.and_then(|()| sandbox.network.open(&sandbox.instance)) {
            sandbox.instance.stop().await?;
            return Err(error);
        }
        sandbox.instance.limit_growth_at_first();
        *sandbox.slot.lock() = Some(slot);
        sandbox.is_restarted.store(!sandbox.instance.is_resumed(), Ordering::Relaxed);
        drop((turn, disk_turn));
        if let Err(error) = sandbox.launch(&launch, edits.library_folders.as_deref()).await {
            tracing::warn!(sandbox = id.as_str(), code = ?error.code, "a sandbox has woken, and is not ready");
        }
        Ok(())
    }

    async fn delete(&self, id: &SandboxId) -> Result<()> {
        let isolate = self.isolates.lock().remove(id);
        if let Some(isolate) = isolate {
            isolate.interrupt(Interruption::Stop);
            isolate.network.close().await;
            isolate.language().into_iter().for_each(|language| self.engines.restock(language));
        }
        if let Ok(sandbox) = self.find(id) {
            sandbox.network.close().await;
            let _turn = sandbox.disk_turn.lock().await;
            sandbox.instance.remove().await?;
            // Someone may still hold the sandbox for a moment.
            *sandbox.slot.lock() = None;
            self.sandboxes.lock().remove(id);
        }
        Ok(())
    }

    async fn lost(&self) -> Vec<SandboxId> {
        let sandboxes = self.sandboxes.lock();
        let lost = sandboxes.iter().filter(|(_, it)| it.instance.link().is_some_and(|link| link.is_closed()));
        lost.map(|(id, _)| id.clone()).collect()
    }

    async fn is_busy(&self, id: &SandboxId) -> bool {
        let Ok((guest, sandbox)) = self.find(id).and_then(|sandbox| Ok((sandbox.guest()?, sandbox))) else {
            return self.isolate(id).is_some();
        };
        guest.is_busy().await || sandbox.interpreters.has_call()
    }

    async fn usage(&self, id: &SandboxId) -> Result<crate::Usage> {
        self.guest(id)?.usage().await
    }

    async fn exec(&self, id: &SandboxId, command: Command) -> Result<Events> {
        let (sandbox, has_result) = (self.find(id)?, !command.detached);
        let start = sandbox.guest()?.exec(command, sandbox.defaults.env.clone(), None);
        let events = sandbox.network.tell_of_denials(start).await?;
        Ok(if has_result { sandbox.tell_of_restart(events) } else { events })
    }

    async fn evaluate(&self, id: &SandboxId, cell: Cell) -> Result<Events> {
        if let Some(isolate) = self.isolate(id) {
            let start = isolate.clone().evaluate(&self.engines, cell, self.factory.output.process_bytes);
            return isolate.network.tell_of_denials(start).await;
        }
        let sandbox = self.find(id)?;
        let start = sandbox.interpreters.evaluate(sandbox.guest()?, cell, sandbox.defaults.env.clone());
        let events = sandbox.network.tell_of_denials(start).await?;
        Ok(sandbox.tell_of_restart(events))
    }

    async fn attach(
        &self,
        id: &SandboxId,
        process: ProcessId,
        from: Offsets,
        until: Option<Offsets>,
    ) -> Result<Events> {
        self.guest(id)?.attach(process, from, until).await
    }

    async fn processes(&self, id: &SandboxId) -> Result<Vec<Process>> {
        self.guest(id)?.processes().await
    }

    async fn process(&self, id: &SandboxId, process: &str) -> Result<Process> {
        self.guest(id)?.process(process).await
    }

    async fn wait(&self, id: &SandboxId, process: &str) -> Result<Outcome> {
        self.guest(id)?.wait(process).await
    }

    async fn watch(&self, id: &SandboxId, process: &str) -> Result<Outcome> {
        self.guest(id)?.watch(process).await
    }

    async fn write_stdin(&self, id: &SandboxId, process: &str, input: ByteStream, close: bool) -> Result<()> {
        self.guest(id)?.write_stdin(process, input, close).await
    }

    async fn signal(&self, id: &SandboxId, process: &str, signal: i32) -> Result<()> {
        if let Some(isolate) = self.isolate(id) {
            isolate.interrupt(Interruption::Signal(signal));
            return Ok(());
        }
        self.guest(id)?.signal(process, signal).await
    }

    async fn resize(&self, id: &SandboxId, process: &str, size: TerminalSize) -> Result<()> {
        self.guest(id)?.resize(process, size).await
    }

    async fn file(&self, id: &SandboxId, request: FileRequest, input: Option<ByteStream>) -> Result<Content> {
        let sandbox = self.find(id)?;
        let input = input.map(|input| self.factory.metered(input, sandbox.blueprint.limits.disk_mib));
        sandbox.guest()?.file(request, input).await
    }

    async fn connect(&self, id: &SandboxId, port: u16, wait: Duration) -> Result<Box<dyn Connection>> {
        Ok(Box::new(self.guest(id)?.connect(port, wait).await?))
    }

    async fn add_workspace(&self, upload: Upload, archive: ByteStream) -> Result<Workspace> {
        self.workspaces.clone().add(upload, archive).await
    }

    fn images(&self) -> &dyn ImageStore {
        self
    }

    async fn keep_warm(&self, wanted: Vec<Warm>) {
        let old: Vec<_> = self.warm.lock().extract_if(.., |(warm, _)| !wanted.contains(warm)).collect();
        join_all(old.iter().map(|(_, pool)| pool.drain())).await;
        for warm in wanted.into_iter().filter(|warm| self.warm.lock().iter().all(|(kept, _)| kept != warm)) {
            let (images, id) = (self.images.clone(), warm.image.clone());
            match blocking(move || images.fitted(&id)).await.flatten() {
                Ok(image) => {
                    let (factory, image) = (self.factory.clone(), Some(image.into()));
                    let pool =
                        Pool::new(Tier::Container, factory, warm.size, self.pool_limits, image, warm.startup.clone());
                    pool.start();
                    self.warm.lock().push((warm, pool));
                }
                Err(error) => tracing::warn!(%error, "cannot keep a template warm"),
            }
        }
    }

    async fn shut_down(&self) {
        tokio::join!(self.pool.drain(), self.gvisor_pool.0.drain(), self.keep_warm(Vec::new()));
        report_traffic(&self.sandboxes, &self.isolates, true).await;
        // If someone has removed the data directory, no later server could find these.
        let stranded: Vec<_> = self.sandboxes.lock().values().filter(|it| !it.instance.exists()).cloned().collect();
        join_all(stranded.iter().map(|sandbox| sandbox.instance.remove())).await;
    }
}
