//! The container tier: namespaces on the host's kernel.

mod diagnosis;
mod host;
mod plan;
mod remedy;

use std::any::Any;
use std::collections::HashMap;
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub use diagnosis::{Check, Verdict, diagnose};
use host::Host;
use parking_lot::Mutex;
pub use remedy::mend;
use rustix::fs::{Mode, OFlags};
use serde::{Deserialize, Serialize};
use stockade_jail::cgroup::Cgroup;
use stockade_jail::disk::{Blank, Disk};
use stockade_jail::users::{IdMap, Range, Ranges};
use stockade_jail::{Context, LAYERS, Process, Spawner, sealed_program};

use crate::{Capabilities, Machine, Runtime, Sockets, Spec, Visited, WORKSPACE};

const GUEST: &[u8] = include_bytes!(env!("STOCKADE_GUEST"));

const RECORD: &str = "container.json";
const SOCKET: &str = "link.sock";
const SPOOL: &str = "output.spool";
/// How many sizes of blank disk stay in memory.
const KEPT_BLANKS: usize = 8;

/// Written before any kernel object is made, so that whatever exists can be found from it.
#[derive(Serialize, Deserialize)]
struct Record {
    version: u32,
    ids: IdMap,
    cgroup: Cgroup,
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
    scratch: PathBuf,
    /// Only root has uid ranges and disks.
    ranges: Option<Arc<Ranges>>,
    blanks: Mutex<HashMap<u64, Arc<Blank>>>,
}

struct Running {
    dir: PathBuf,
    process: Process,
    disk: Option<Disk>,
    cgroup: Cgroup,
    _range: Option<Range>,
}

impl Machine for Running {
    fn connect(&self) -> io::Result<UnixStream> {
        at_socket(&self.dir, UnixStream::connect).context("reach the sandbox's agent")
    }

    fn sockets(&self) -> io::Result<Sockets> {
        Sockets::of(&self.process)
    }

    fn unwritten_bytes(&self) -> u64 {
        self.disk.as_ref().and_then(|disk| disk.unwritten_bytes().ok()).unwrap_or(0)
    }

    fn limit_growth(&self, room: u64) -> io::Result<()> {
        self.disk.as_ref().map_or(Ok(()), |disk| disk.limit_growth(room))
    }
}

/// Names the socket through its folder's descriptor, since a socket's path may have only 107 bytes.
fn at_socket<T>(dir: &Path, act: impl FnOnce(String) -> io::Result<T>) -> io::Result<T> {
    let dir = File::open(dir)?;
    act(format!("/proc/self/fd/{}/{SOCKET}", dir.as_raw_fd()))
}

/// Their folder, which is good while the disk is held. The guest sees only what is below each `upper`, so the way
/// there is not its to change.
fn writable_layers(dir: &Path) -> io::Result<(Option<Disk>, PathBuf)> {
    let disk = Disk::exists(dir).then(|| Disk::adopt(dir).or_else(|_| Disk::open(dir))).transpose()?;
    let top = disk.as_ref().map_or(dir.join("disk"), |it| format!("/proc/self/fd/{}", it.as_fd().as_raw_fd()).into());
    Ok((disk, top.join(LAYERS)))
}

impl Container {
    /// `run_dir` holds what lasts no longer than the server. Call this before the process starts any other child.
    pub fn new(run_dir: &Path) -> io::Result<Self> {
        let host = Host::detect()?;
        host.require_limits()?;
        let scratch = run_dir.join("scratch");
        fs::create_dir_all(&scratch)?;
        Ok(Self {
            spawner: Spawner::start(&run_dir.join("spawner.lock"), host.subordinate.clone())?,
            guest: sealed_program("stockade-guest", GUEST)?,
            ranges: host.is_root.then(Ranges::open).transpose()?,
            blanks: Mutex::default(),
            scratch,
            host,
        })
    }

    fn provide_disk(&self, dir: &Path, mib: u64) -> io::Result<Option<Disk>> {
        if !self.host.is_root {
            return fs::create_dir_all(dir.join("disk")).map(|()| None);
        }
        if Disk::exists(dir) {
            return Disk::open(dir).map(Some);
        }
        let kept = self.blanks.lock().get(&mib).cloned();
        let blank = kept.map_or_else(|| Blank::format(mib).map(Arc::new), Ok)?;
        let mut blanks = self.blanks.lock();
        if blanks.insert(mib, blank.clone()).is_none() && blanks.len() > KEPT_BLANKS {
            blanks.clear();
        }
        drop(blanks);
        Disk::create(dir, &blank).map(Some)
    }

    /// Ends the processes and frees the kernel objects of the sandbox in `dir`.
    fn end(&self, dir: &Path, machine: Option<Box<dyn Machine>>, keep_disk: bool) -> io::Result<()> {
        let running = match machine.and_then(|machine| (machine as Box<dyn Any>).downcast::<Running>().ok()) {
            Some(running) => Some(*running),
            None => self.find(dir)?,
        };
        let cgroup = match &running {
            Some(running) => running.cgroup.clone(),
            None => Record::read(dir)?.map(|record| record.cgroup).unwrap_or_default(),
        };
        if let Some(running) = running {
            running.process.kill()?;
            if let Some(disk) = running.disk.as_ref().filter(|_| !keep_disk) {
                // Failing only makes the unmount slower.
                let _ = disk.abandon();
            }
            if !running.process.ends_within(60) {
                return Err(io::Error::other("the sandbox's processes have not ended a minute after being killed"));
            }
        }
        cgroup.remove()
    }

    fn find(&self, dir: &Path) -> io::Result<Option<Running>> {
        let Some(process) = Process::find(dir)? else { return Ok(None) };
        let (ids, cgroup) = Record::read(dir)?.map(|record| (record.ids, record.cgroup)).unzip();
        let range = match (&self.ranges, ids) {
            (Some(ranges), Some(IdMap::Range(base))) => ranges.claim(base)?,
            _ => None,
        };
        let (disk, cgroup) = (Disk::adopt(dir).ok(), cgroup.unwrap_or_default());
        Ok(Some(Running { dir: dir.into(), process, disk, cgroup, _range: range }))
    }
}

impl Runtime for Container {
    fn capabilities(&self) -> Capabilities {
        self.host.capabilities()
    }

    fn start(&self, dir: &Path, spec: &Spec) -> io::Result<Box<dyn Machine>> {
        let range = self.ranges.as_ref().map(Ranges::allocate).transpose()?;
        let plan = plan::draw(&self.host, dir, &self.scratch, spec, range.as_ref())?;
        let record = Record { version: Record::VERSION, ids: plan.ids, cgroup: plan.cgroup.clone() };
        fs::write(dir.join(RECORD), serde_json::to_vec(&record)?).context("record the sandbox")?;
        File::options().create(true).append(true).open(dir.join(SPOOL)).context("make the spool for output")?;
        let _ = fs::remove_file(dir.join(SOCKET));
        let listener = at_socket(dir, UnixListener::bind).context("make the agent's socket")?;
        let starting = self.spawner.begin(plan, self.guest.as_fd(), listener.as_fd())?;
        let disk = self.provide_disk(dir, spec.disk_mib)?;
        let process = starting.finish(disk.as_ref())?;
        Ok(Box::new(Running { dir: dir.into(), process, disk, cgroup: record.cgroup, _range: range }))
    }

    fn adopt(&self, dir: &Path) -> io::Result<Option<Box<dyn Machine>>> {
        Ok(self.find(dir)?.map(|running| Box::new(running) as Box<dyn Machine>))
    }

    fn stop(&self, dir: &Path, machine: Option<Box<dyn Machine>>) -> io::Result<()> {
        // The record goes last, so without one there is nothing to do.
        if machine.is_none() && !dir.join(RECORD).try_exists()? {
            return Ok(());
        }
        self.end(dir, machine, true)?;
        if Disk::exists(dir) {
            Disk::settle(dir)?;
        }
        // The whole filesystem, since the layers below the disk must last as long as it does.
        rustix::fs::syncfs(File::open(dir)?)?;
        fs::remove_file(dir.join(RECORD))
    }

    fn remove(&self, dir: &Path, machine: Option<Box<dyn Machine>>) -> io::Result<()> {
        self.end(dir, machine, false)?;
        self.remove_tree(dir)
    }

    fn harvest(&self, dir: &Path, machine: Option<Box<dyn Machine>>, overlays: &[String]) -> io::Result<Vec<OwnedFd>> {
        // Taken first, so that the disk stays mounted and what was written stays in memory.
        let (_disk, layers) = writable_layers(dir)?;
        self.end(dir, machine, true)?;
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

    fn workspace_changed(&self, dir: &Path) -> io::Result<bool> {
        let (_disk, layers) = writable_layers(dir)?;
        let mut written = fs::read_dir(layers.join(WORKSPACE).join("upper"))?;
        Ok(written.any(|entry| !entry.is_ok_and(|entry| stockade_jail::is_stand_in(&entry.path()))))
    }
}
