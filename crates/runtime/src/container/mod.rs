//! The container tier: namespaces on the host's kernel.

mod diagnosis;
mod disks;
mod host;
mod plan;
mod remedy;

use std::any::Any;
use std::collections::HashMap;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

pub use diagnosis::{Check, Verdict, diagnose};
use host::Host;
use parking_lot::Mutex;
pub use remedy::mend;
use rustix::fs::{Mode, OFlags};
use serde::{Deserialize, Serialize};
use stockade_jail::cgroup::{Cgroup, Gauges};
use stockade_jail::disk::{Blank, Disk, Image, Shelf};
use stockade_jail::users::{IdMap, Range, Ranges};
use stockade_jail::{Context, Process, Spawner, sealed_program};

use crate::memory::{self, Saver};
use crate::nest::{self, Launch, Origin, Tools};
use crate::{Boundary, Capabilities, Disks, Kernel, Machine, Runtime, Sockets, Spec, Visited};

pub(crate) const GUEST: &[u8] = include_bytes!(concat!(env!("STOCKADE_PROGRAMS"), "/stockade-guest"));

const RECORD: &str = "container.json";
const SOCKET: &str = "link.sock";
const SPOOL: &str = "output.spool";

/// Written before any kernel object is made, so that whatever exists can be found from it.
#[derive(Serialize, Deserialize)]
struct Record {
    version: u32,
    ids: IdMap,
    cgroup: Cgroup,
    /// Their folders.
    #[serde(default)]
    volumes: Vec<PathBuf>,
    /// If it has a kernel of its own: what its memory fits.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    fingerprint: Option<String>,
}

impl Record {
    const VERSION: u32 = 1;

    fn read(dir: &Path) -> io::Result<Option<Self>> {
        match fs::read(dir.join(RECORD)) {
            // One that was cut short is of a sandbox that never started.
            Ok(bytes) => Ok(serde_json::from_slice(&bytes).ok()),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(error) => Err(error),
        }
    }
}

pub struct Container {
    host: Host,
    spawner: Spawner,
    guest: OwnedFd,
    monitor: OnceLock<OwnedFd>,
    data_dir: PathBuf,
    scratch: PathBuf,
    /// Only root has uid ranges and disks.
    ranges: Option<Arc<Ranges>>,
    shelf: Shelf,
    blanks: Mutex<HashMap<u64, Arc<Blank>>>,
    /// Held while a volume is mounted, since sandboxes share them.
    mounting: Mutex<()>,
}

/// What becomes of a disk when its sandbox's processes end.
#[derive(Clone, Copy, PartialEq)]
enum Fate {
    Flushed,
    Read,
    Removed,
}

struct Running {
    dir: PathBuf,
    process: Process,
    /// Its own, then its volumes. None without root.
    disks: Vec<Disk>,
    cgroup: Cgroup,
    gauges: Gauges,
    _range: Option<Range>,
    fingerprint: Option<String>,
    is_resumed: bool,
}

impl Machine for Running {
    fn connect(&self) -> io::Result<UnixStream> {
        let mut socket = reach_socket(&self.dir).context("reach the sandbox's agent")?;
        if self.fingerprint.is_some() {
            self.cgroup.thaw().and_then(|()| socket.write_all(&[stockade_wire::nest::LINK]))?;
        }
        Ok(socket)
    }

    fn nest(&self) -> Option<Saver> {
        self.fingerprint.clone().map(|fingerprint| Saver { dir: self.dir.clone(), fingerprint })
    }

    fn is_resumed(&self) -> bool {
        self.is_resumed
    }

    fn sockets(&self) -> io::Result<Sockets> {
        Sockets::of(&self.process)
    }

    fn freezer(&self) -> Box<dyn FnOnce(bool) -> io::Result<()> + Send> {
        let workload = if self.fingerprint.is_some() { self.cgroup.clone() } else { self.cgroup.workload() };
        Box::new(move |is_frozen| if is_frozen { workload.freeze() } else { workload.thaw() })
    }

    fn counters(&self) -> Option<crate::Counters> {
        self.gauges.counters(&self.cgroup)
    }

    fn cpu_ns(&self) -> Option<u64> {
        self.gauges.cpu_ns(&self.cgroup)
    }

    fn peak_memory_bytes(&self) -> Option<u64> {
        self.gauges.peak_memory_bytes(&self.cgroup)
    }

    fn unwritten_bytes(&self) -> u64 {
        self.disks.iter().filter_map(|disk| disk.unwritten_bytes().ok()).sum()
    }

    fn limit_growth(&self, room: u64) -> io::Result<()> {
        self.disks.iter().try_for_each(|disk| disk.limit_growth(room))
    }
}

pub(crate) fn reach_socket(dir: &Path) -> io::Result<UnixStream> {
    at_socket(dir, UnixStream::connect)
}

/// Names the socket through its folder's descriptor, since a socket's path may have only 107 bytes.
fn at_socket<T>(dir: &Path, act: impl FnOnce(String) -> io::Result<T>) -> io::Result<T> {
    let dir = File::open(dir)?;
    act(format!("/proc/self/fd/{}/{SOCKET}", dir.as_raw_fd()))
}

impl Container {
    /// Call this before the process starts any other child.
    pub fn new(data_dir: &Path) -> io::Result<Self> {
        let (host, run_dir) = (Host::detect()?, data_dir.join("run"));
        host.require_limits()?;
        let scratch = run_dir.join("scratch");
        fs::create_dir_all(&scratch)?;
        Ok(Self {
            spawner: Spawner::start(&run_dir.join("spawner.lock"), host.subordinate.clone())?,
            guest: sealed_program("stockade-guest", GUEST)?,
            monitor: OnceLock::new(),
            data_dir: data_dir.into(),
            ranges: host.is_root.then(Ranges::open).transpose()?,
            shelf: Shelf::new(data_dir),
            blanks: Mutex::default(),
            mounting: Mutex::default(),
            scratch,
            host,
        })
    }

    /// Ends the processes and frees the kernel objects of the sandbox in `dir`.
    fn end(&self, dir: &Path, machine: Option<Box<dyn Machine>>, fate: Fate) -> io::Result<()> {
        let running = match machine.and_then(|machine| (machine as Box<dyn Any>).downcast::<Running>().ok()) {
            Some(running) => Some(*running),
            None => self.find(dir)?,
        };
        let cgroup = match &running {
            Some(running) => running.cgroup.clone(),
            None => Record::read(dir)?.map(|record| record.cgroup).unwrap_or_default(),
        };
        let Some(running) = running else {
            // A disk that was left frozen stays mounted, even when nothing else is left.
            self.mounted(dir).iter().flatten().try_for_each(Disk::thaw)?;
            return cgroup.thaw().and(cgroup.workload().thaw()).and_then(|()| cgroup.remove());
        };
        if let Ok(said) = nest::last_words(dir) {
            tracing::warn!(dir = %dir.display(), said, "a sandbox's kernel has ended");
        }
        running.process.kill()?;
        let _ = running.disks.first().map(Disk::thaw);
        cgroup.thaw().and(cgroup.workload().thaw())?;
        if let Some(disk) = running.disks.first().filter(|_| fate == Fate::Removed) {
            // Failing only makes the unmount slower.
            let _ = disk.abandon();
        }
        if !running.process.ends_within(60) {
            return Err(io::Error::other("the sandbox's processes have not ended a minute after being killed"));
        }
        cgroup.remove()?;
        // Unmounting would do the same, and tell nobody of a failure.
        running.disks.iter().filter(|_| fate == Fate::Flushed).try_for_each(Disk::flush).context("flush the disk")
    }

    fn find(&self, dir: &Path) -> io::Result<Option<Running>> {
        let Some(process) = Process::find(dir)? else { return Ok(None) };
        let record = Record::read(dir)?;
        let range = match (&self.ranges, record.as_ref().map(|record| record.ids)) {
            (Some(ranges), Some(IdMap::Range(base))) => ranges.claim(base)?,
            _ => None,
        };
        let (cgroup, volumes, fingerprint) =
            record.map(|record| (record.cgroup, record.volumes, record.fingerprint)).unwrap_or_default();
        let mut disks = Vec::from_iter(self.mounted(dir).ok().flatten());
        // The last server may have ended during a snapshot.
        if let Some(disk) = disks.first() {
            if let Err(error) = disk.thaw().or_else(|_| disk.thaw()) {
                tracing::warn!(%error, dir = %dir.display(), "a sandbox's disk may still be frozen");
            }
            disks.extend(volumes.iter().filter_map(|volume| Disk::adopt(&Image::of(volume)).ok()?));
        }
        Ok(Some(Running {
            dir: dir.into(),
            process,
            disks,
            cgroup,
            gauges: Gauges::default(),
            _range: range,
            fingerprint,
            is_resumed: false,
        }))
    }

    fn jail(&self, dir: &Path, spec: &Spec, nest: Option<(&Launch, Origin)>) -> io::Result<Running> {
        let range = self.ranges.as_ref().map(Ranges::allocate).transpose()?;
        let (mut plan, mut program) =
            (plan::draw(&self.host, dir, &self.scratch, spec, range.as_ref())?, self.guest.as_fd());
        if let Some((launch, origin)) = nest {
            launch.adapt(&mut plan, origin)?;
            if self.monitor.get().is_none() {
                let _ = self.monitor.set(sealed_program("stockade-monitor", nest::MONITOR)?);
            }
            program = self.monitor.wait().as_fd();
        }
        let (volumes, fingerprint) = (
            spec.volumes.iter().map(|volume| volume.dir.clone()).collect(),
            nest.map(|(launch, _)| launch.fingerprint()),
        );
        let record =
            Record { version: Record::VERSION, ids: plan.ids, cgroup: plan.cgroup.clone(), volumes, fingerprint };
        fs::write(dir.join(RECORD), serde_json::to_vec(&record)?).context("record the sandbox")?;
        File::options().create(true).append(true).open(dir.join(SPOOL)).context("make the spool for output")?;
        let _ = fs::remove_file(dir.join(SOCKET));
        let listener = at_socket(dir, UnixListener::bind).context("make the agent's socket")?;
        let starting = self.spawner.begin(plan, program, listener.as_fd())?;
        let mut disks = Vec::from_iter(self.provide_disk(dir, spec.disk_mib)?);
        for volume in record.volumes.iter().filter(|_| self.host.is_root) {
            let _turn = self.mounting.lock();
            disks.push(Disk::reach(&Image::of(volume)).context("mount a volume")?);
        }
        let process = starting.finish(&disks)?;

        let is_resumed = nest.is_some_and(|(_, origin)| origin == Origin::Memory);
        Ok(Running {
            dir: dir.into(),
            process,
            disks,
            cgroup: record.cgroup,
            gauges: Gauges::default(),
            _range: range,
            fingerprint: record.fingerprint,
            is_resumed,
        })
    }
}

impl Runtime for Container {
    fn capabilities(&self) -> Capabilities {
        self.host.capabilities()
    }

    fn check(&self, kernel: Kernel) -> Result<Boundary, Check> {
        Tools::find(&self.data_dir, kernel, self.host.is_root).map(|tools| Boundary::of(&tools))
    }

    fn start(&self, dir: &Path, spec: &Spec) -> io::Result<Box<dyn Machine>> {
        let Some(kernel) = spec.kernel else {
            return memory::discard(dir).and_then(|()| Ok(Box::new(self.jail(dir, spec, None)?) as _));
        };
        let tools =
            Tools::find(&self.data_dir, kernel, self.host.is_root).map_err(|check| io::Error::other(check.detail))?;
        let launch = Launch { tools, cache: self.data_dir.join("kernels"), dir, spec };
        for origin in launch.origins()? {
            let running = Box::new(self.jail(dir, spec, Some((&launch, origin)))?);
            let Err(error) = launch.finish(origin) else { return Ok(running) };
            self.stop(dir, Some(running))?;
            if origin == Origin::Nothing {
                return Err(error);
            }
            tracing::warn!(%error, "cannot start from saved memory, so the sandbox has only its files");
        }
        Err(io::ErrorKind::NotFound.into())
    }

    fn adopt(&self, dir: &Path) -> io::Result<Option<Box<dyn Machine>>> {
        Ok(self.find(dir)?.map(|running| Box::new(running) as Box<dyn Machine>))
    }

    fn stop(&self, dir: &Path, machine: Option<Box<dyn Machine>>) -> io::Result<()> {
        // The record goes last, so without one there is nothing to do.
        if machine.is_none() && !dir.join(RECORD).try_exists()? {
            return Ok(());
        }
        self.end(dir, machine, Fate::Flushed)?;
        self.stored(dir)?.iter().try_for_each(Image::settle)?;
        self.flush_disk(dir)?;
        fs::remove_file(dir.join(RECORD))
    }

    fn remove(&self, dir: &Path, machine: Option<Box<dyn Machine>>) -> io::Result<()> {
        self.end(dir, machine, Fate::Removed)?;
        self.stored(dir)?.iter().try_for_each(|image| self.shelf.remove(image))?;
        self.remove_tree(dir)
    }

    fn harvest(&self, dir: &Path, machine: Option<Box<dyn Machine>>, overlays: &[String]) -> io::Result<Vec<OwnedFd>> {
        // Taken first, so that the disk stays mounted and what was written stays in memory.
        let (_disk, layers) = self.writable_layers(dir)?;
        self.end(dir, machine, Fate::Read)?;
        let open =
            |name| rustix::fs::open(layers.join(name).join("upper"), OFlags::PATH | OFlags::CLOEXEC, Mode::empty());
        overlays.iter().map(|name| Ok(open(name)?)).collect()
    }

    fn visit(&self, root: Visited, task: String, pipe: OwnedFd) -> io::Result<String> {
        self.spawner.visit(root, task, pipe)
    }

    fn remove_tree(&self, path: &Path) -> io::Result<()> {
        if self.host.is_root { stockade_jail::remove_tree(path) } else { self.spawner.remove_tree(path.into()) }
    }
}
