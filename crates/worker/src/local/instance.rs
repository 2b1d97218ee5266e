//! An instance is a sandbox's folder and, while it runs, its machine. It has an owner once a sandbox takes it.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::{fs, io};

use futures_util::StreamExt;
use parking_lot::Mutex;
use stockade_api::{Code, Error, Limits, Result, SandboxId, Tier, VolumeMount, random_hex};
use stockade_policy::{Files, Grant, Packages};
use stockade_runtime::link::Link;
use stockade_runtime::{
    Additions, Caps, Kernel, Machine, OutputLimits, Overlay, Protected, Runtime, Sockets, Spec, Top, Verdict, Volume,
    WORKSPACE, diagnose,
};

use super::sandbox::Parts;
use crate::images::Fitted;
use crate::template::HostTemplate;
use crate::workspace::Layer;
use crate::{ByteStream, blocking, space};

/// A symlink whose target is the sandbox's id.
pub const OWNER: &str = "owner";

/// What an instance's filesystem has beside the template.
pub struct Fittings {
    kernel: Option<Kernel>,
    image: Option<Arc<Fitted>>,
    workspace: Option<PathBuf>,
    packages: Packages,
    protected: Protected,
    additions: Additions,
    volumes: Vec<(String, VolumeMount)>,
}

impl Fittings {
    pub fn new(parts: &Parts, grant: &Grant, additions: Additions) -> Self {
        let Files { read_only, hidden } = grant.files();
        let mut packages = grant.used_packages();
        packages.retain(|_, sources| !sources.files.is_empty());
        // An image has apt sources of its own.
        packages.retain(|group, _| group != "apt" || parts.image.is_none());
        let (image, workspace) = (parts.image.clone(), parts.workspace.as_ref().map(Layer::files));
        Self {
            kernel: None,
            image,
            workspace,
            packages,
            protected: Protected { read_only, hidden },
            additions,
            volumes: Vec::new(),
        }
    }

    pub fn on(self, tier: Tier) -> Self {
        Self { kernel: kernel_of(tier), ..self }
    }

    pub fn with_volumes(self, volumes: &[(String, VolumeMount)]) -> Self {
        Self { volumes: volumes.into(), ..self }
    }

    /// Whether one from its template's pool would do.
    pub fn is_empty(&self) -> bool {
        let Self { kernel: _, image: _, workspace, packages, protected, additions, volumes } = self;
        *additions == Additions::default()
            && volumes.is_empty()
            && workspace.is_none()
            && packages.is_empty()
            && protected.read_only.is_empty()
            && protected.hidden.is_empty()
    }
}

pub fn kernel_of(tier: Tier) -> Option<Kernel> {
    match tier {
        Tier::Gvisor => Some(Kernel::Gvisor),
        Tier::Microvm => Some(Kernel::Microvm),
        Tier::Container | Tier::Isolate => None,
    }
}

pub struct Factory {
    pub runtime: Arc<dyn Runtime>,
    pub template: HostTemplate,
    pub data_dir: PathBuf,
    pub headroom: u64,
    pub output: OutputLimits,
    /// What a sandbox may still write before the host is down to its headroom, as last measured.
    pub room: AtomicU64,
}

impl Factory {
    pub fn require_space(&self) -> Result<()> {
        space::require(&self.data_dir, 0, self.headroom)
    }

    /// Fails an upload that outgrows the sandbox's disk, enforced or not, or eats into the host's headroom.
    pub fn metered(self: &Arc<Self>, content: ByteStream, limit_mib: u64) -> ByteStream {
        let (factory, mut total) = (self.clone(), 0u64);
        let check = move |chunk: Result<bytes::Bytes>| {
            let chunk = chunk?;
            total += chunk.len() as u64;
            if total >> 20 >= limit_mib {
                let message = format!("the upload is larger than the sandbox's disk of {limit_mib} MiB");
                return Err(Error::new(Code::DiskFull, message, "create the sandbox with a larger `disk_mib`"));
            }
            factory.require_space().map(|()| chunk)
        };
        content.map(check).boxed()
    }

    /// Every instance's folder, with its owner.
    pub fn list(&self) -> io::Result<Vec<(PathBuf, Option<SandboxId>)>> {
        let describe = |entry: io::Result<fs::DirEntry>| {
            let dir = entry?.path();
            match fs::read_link(dir.join(OWNER)) {
                Ok(owner) => Ok((dir, owner.to_str().and_then(|id| id.parse().ok()))),
                Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => {
                    Ok((dir, None))
                }
                Err(error) => Err(error),
            }
        };
        fs::read_dir(self.data_dir.join("sandboxes"))?.map(describe).collect()
    }

    /// One that has a name, and nothing else yet.
    pub fn blank(self: &Arc<Self>) -> Result<Instance> {
        Ok(Instance::at(self.clone(), self.data_dir.join("sandboxes").join(random_hex(8)?)))
    }

    /// A running instance with no owner.
    pub async fn create(self: &Arc<Self>, limits: Limits, fittings: Fittings) -> Result<Instance> {
        self.blank()?.start_or_discard(limits, fittings).await
    }

    pub fn volume_dir(&self, volume: &str) -> PathBuf {
        self.data_dir.join("volumes").join(volume)
    }

    /// The root comes first.
    pub fn overlays(&self, Fittings { image, workspace, packages, .. }: &Fittings) -> io::Result<Vec<Overlay>> {
        let mut overlays: Vec<_> = match image {
            Some(image) => {
                let layers =
                    [self.template.layers_over_image(workspace.is_some(), packages)?, image.layers.clone()].concat();
                let root = Overlay { name: "root".into(), layers, ..Overlay::default() };
                [root].into_iter().chain(image.caches.iter().flatten().cloned()).collect()
            }
            None => self.template.overlays(workspace.is_some(), packages)?,
        };
        overlays.extend(workspace.clone().map(|files| Overlay {
            name: WORKSPACE.into(),
            layers: vec![files],
            top: Some(Top { uid: 1000, gid: 1000, mode: 0o755 }),
            ..Overlay::default()
        }));
        Ok(overlays)
    }

    fn start(&self, dir: &Path, limits: Limits, fittings: Fittings) -> io::Result<Box<dyn Machine>> {
        fs::create_dir_all(dir)?;
        let (overlays, Fittings { kernel, image, protected, additions, volumes, .. }) =
            (self.overlays(&fittings)?, fittings);
        let volume = |(id, mount): (String, VolumeMount)| Volume {
            dir: self.volume_dir(&id),
            at: mount.path.into(),
            read_only: mount.read_only,
        };
        let caps = Caps { cpus: limits.cpus, memory_bytes: limits.memory_mib << 20, pids: limits.pids };
        self.runtime.start(
            dir,
            &Spec {
                kernel,
                overlays,
                volumes: volumes.into_iter().map(volume).collect(),
                protected,
                additions,
                is_harvested: image.as_ref().is_some_and(|image| image.caches.is_some()),
                only_ids: image.map(|image| image.ids),
                caps,
                disk_mib: limits.disk_mib,
                output: self.output,
            },
        )
    }
}

/// Explains a failure to start by what the host lacks, if it lacks something.
pub fn unsupported(data_dir: &Path, error: &io::Error) -> Error {
    if error.kind() == io::ErrorKind::StorageFull {
        return Error::data_disk_full(error);
    }
    if error.to_string().contains("protect /") {
        return Error::invalid(error.to_string(), "change that path under the policy's [files]");
    }
    if error.to_string().contains("make /") {
        return Error::invalid(error.to_string(), "a mount needs that path, so change the one or the other");
    }
    let checks = diagnose(data_dir).unwrap_or_default();
    let cause = checks.into_iter().find(|check| check.verdict == Verdict::Failed);
    let hint = cause.and_then(|check| Some(format!("{}: {}", check.detail, check.remedy?)));
    let hint = hint.unwrap_or_else(|| "run `stockade doctor` on the server's host".into());
    Error::new(Code::HostUnsupported, format!("this host cannot start a sandbox: {error}"), hint)
}

pub struct Instance {
    factory: Arc<Factory>,
    pub dir: PathBuf,
    machine: Mutex<Option<Box<dyn Machine>>>,
    link: Mutex<Option<Arc<Link>>>,
}

impl Instance {
    pub fn at(factory: Arc<Factory>, dir: PathBuf) -> Self {
        Self { factory, dir, machine: Mutex::default(), link: Mutex::default() }
    }

    pub fn link(&self) -> Option<Arc<Link>> {
        self.link.lock().clone()
    }

    pub fn sockets(&self) -> io::Result<Sockets> {
        self.machine.lock().as_ref().ok_or(io::ErrorKind::NotConnected)?.sockets()
    }

    pub fn exists(&self) -> bool {
        self.dir.try_exists().unwrap_or(true)
    }

    pub fn of_machine<T>(&self, read: impl FnOnce(&dyn Machine) -> Option<T>) -> Option<T> {
        read(self.machine.lock().as_deref()?)
    }

    pub fn unwritten_bytes(&self) -> u64 {
        self.machine.lock().as_ref().map_or(0, |machine| machine.unwritten_bytes())
    }

    pub fn limit_growth(&self, room: u64) {
        if let Some(Err(error)) = self.machine.lock().as_ref().map(|machine| machine.limit_growth(room)) {
            static WARNED: std::sync::Once = std::sync::Once::new();
            WARNED.call_once(|| tracing::warn!(%error, "cannot keep sandboxes from filling the host's disk"));
        }
    }

    /// Covers the time until the next round of `overcommit`.
    pub fn limit_growth_at_first(&self) {
        self.limit_growth(self.factory.room.load(Ordering::Relaxed));
    }

    pub fn assign(&self, owner: &SandboxId) -> Result<()> {
        std::os::unix::fs::symlink(owner.as_str(), self.dir.join(OWNER))
            .map_err(|error| Error::data_io("record the sandbox's owner", &error))
    }

    pub async fn start(&self, limits: Limits, fittings: Fittings) -> Result<()> {
        let start = move |factory: &Factory, dir: &Path| {
            factory.start(dir, limits, fittings).map_err(|error| unsupported(&factory.data_dir, &error))
        };
        self.connect(self.with_factory(start).await??).await.map_err(Error::internal)
    }

    pub async fn start_or_discard(self, limits: Limits, fittings: Fittings) -> Result<Self> {
        if let Err(error) = self.start(limits, fittings).await {
            self.discard().await;
            return Err(error);
        }
        Ok(self)
    }

    /// Whether a pause needs the agent's help.
    pub fn pauses_by_signal(&self) -> bool {
        !self.factory.runtime.capabilities().freezes || self.has_own_kernel()
    }

    pub fn has_own_kernel(&self) -> bool {
        self.of_machine(|machine| machine.nest()).is_some()
    }

    pub fn is_resumed(&self) -> bool {
        self.of_machine(|machine| Some(machine.is_resumed())) == Some(true)
    }

    pub async fn set_frozen(&self, is_frozen: bool) -> Result<()> {
        let Some(switch) = self.machine.lock().as_ref().map(|machine| machine.freezer()) else { return Ok(()) };
        let switched = if is_frozen { blocking(move || switch(true)).await? } else { switch(false) };
        switched
            .map_err(|error| Error::data_io(if is_frozen { "pause the sandbox" } else { "resume the sandbox" }, &error))
    }

    /// Returns whether it is running. If not, what is left of its last run is cleared away.
    pub async fn adopt(&self) -> bool {
        let found = self.with_factory(|factory, dir| factory.runtime.adopt(dir)).await;
        let adopted = match found {
            Ok(Ok(Some(machine))) => self.connect(machine).await.is_ok(),
            _ => false,
        };
        if !adopted && let Err(error) = self.stop().await {
            tracing::error!(dir = %self.dir.display(), %error, "cannot clear up after a sandbox");
        }
        adopted
    }

    pub async fn stop(&self) -> Result<()> {
        let machine = self.let_go();
        let stopped = self.with_factory(|factory, dir| factory.runtime.stop(dir, machine)).await?;
        stopped.map_err(|error| Error::data_io("stop the sandbox", &error))
    }

    pub async fn harvest(&self, overlays: Vec<String>) -> Result<Vec<std::os::fd::OwnedFd>> {
        let machine = self.let_go();
        let written = self.with_factory(move |factory, dir| factory.runtime.harvest(dir, machine, &overlays)).await?;
        written.map_err(|error| Error::data_io("read what the step wrote", &error))
    }

    pub async fn remove(&self) -> Result<()> {
        let machine = self.let_go();
        let removed = self.with_factory(|factory, dir| factory.runtime.remove(dir, machine)).await?;
        removed.map_err(|error| Error::data_io("remove the sandbox", &error))
    }

    /// Removes an instance that nobody waits for. If that fails, the next server tries again.
    pub async fn discard(self) {
        if let Err(error) = self.remove().await {
            tracing::error!(dir = %self.dir.display(), %error, "cannot remove an unowned sandbox");
        }
    }

    async fn connect(&self, machine: Box<dyn Machine>) -> io::Result<()> {
        let socket = machine.connect();
        *self.machine.lock() = Some(machine);
        let link = Link::establish(socket?).await?;
        *self.link.lock() = Some(Arc::new(link));
        Ok(())
    }

    fn let_go(&self) -> Option<Box<dyn Machine>> {
        if let Some(link) = self.link.lock().take() {
            link.close();
        }
        self.machine.lock().take()
    }

    pub async fn with_factory<T: Send + 'static>(
        &self,
        work: impl FnOnce(&Factory, &Path) -> T + Send + 'static,
    ) -> Result<T> {
        let (factory, dir) = (self.factory.clone(), self.dir.clone());
        blocking(move || work(&factory, &dir)).await
    }
}
