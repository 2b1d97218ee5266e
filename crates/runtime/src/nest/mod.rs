//! The tiers that have a kernel of their own. Each is a container's jail and disk, with a monitor in the agent's place.

mod boundary;
mod initramfs;
mod installing;
pub mod memory;
mod tools;

use std::fs::{self, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::Duration;

pub use boundary::Boundary;
pub use installing::{KernelFiles, install};
use sha2::{Digest, Sha256};
use stockade_jail::{FIRST_HANDLE_FD, Handle, LISTENER_FD, Plan};
use stockade_wire::SpoolFile;
use stockade_wire::nest::{self, Nest, Workload};
pub use tools::{Tools, diagnose_tiers};

use crate::container::{GUEST, reach_socket};
use crate::{Caps, Spec};

pub const MONITOR: &[u8] = include_bytes!(concat!(env!("STOCKADE_PROGRAMS"), "/stockade-monitor"));
/// Longer than the monitor waits for its kernel.
const PATIENCE: Duration = Duration::from_secs(180);
/// In a sandbox's folder: what the monitor writes.
const OUTPUT: &str = "output";
/// What the host allows beside the workload's memory, for the kernel and what runs it.
const OWN_MEMORY: u64 = 512 << 20;
/// The same for threads: the monitor has two for each connection.
const OWN_PIDS: u64 = 1024;

static PROGRAMS_HASH: LazyLock<String> = LazyLock::new(|| hash(&[GUEST, MONITOR]));

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kernel {
    Gvisor,
    Microvm,
}

impl Kernel {
    pub fn name(self) -> &'static str {
        if self == Self::Gvisor { "gvisor" } else { "microvm" }
    }
}

/// Where a start begins.
#[derive(Clone, Copy, PartialEq)]
pub enum Origin {
    Memory,
    /// The memory of a machine that has booted, and has had no sandbox.
    Boot,
    Nothing,
}

/// One sandbox's start.
pub struct Launch<'a> {
    pub tools: Tools,
    /// For what is made again when it is missing.
    pub cache: PathBuf,
    pub dir: &'a Path,
    pub spec: &'a Spec,
}

fn hash(parts: &[&[u8]]) -> String {
    format!("{:.32x}", parts.iter().fold(Sha256::new(), |hash, part| hash.chain_update(part)).finalize())
}

/// Makes a folder all at once, unless it is there.
fn provide(folder: &Path, fill: impl FnOnce(&Path) -> io::Result<()>) -> io::Result<()> {
    let Some(parent) = folder.parent().filter(|_| !folder.exists()) else { return Ok(()) };
    let draft = fs::create_dir_all(parent).and_then(|()| tempfile::tempdir_in(parent))?;
    fill(draft.path()).and_then(|()| fs::set_permissions(&draft, Permissions::from_mode(0o755)))?;
    for entry in fs::read_dir(&draft)? {
        fs::File::open(entry?.path())?.sync_all()?;
    }
    fs::rename(&draft, folder).or_else(|error| if folder.exists() { Ok(()) } else { Err(error) })
}

impl Launch<'_> {
    fn cpus(&self) -> u32 {
        let on_host = std::thread::available_parallelism().map_or(1, usize::from);
        if self.tools.is_emulated { 1 } else { (self.spec.caps.cpus.ceil() as u32).min(on_host as u32) }
    }

    /// What these programs have made, and no others can use.
    fn cache(&self) -> PathBuf {
        self.cache.join(hash(&[PROGRAMS_HASH.as_bytes(), self.tools.version.as_bytes()]))
    }

    fn boot(&self) -> PathBuf {
        self.cache().join(format!("boot-{}-{}", self.cpus(), self.spec.caps.memory_bytes))
    }

    /// Memory is good only under the same programs and limits, and with the same files in view.
    pub fn fingerprint(&self) -> String {
        let Spec { overlays, volumes, protected, caps, .. } = self.spec;
        hash(
            &[format!("{:?} {} {caps:?} {overlays:?} {volumes:?} {protected:?}", self.cache(), self.cpus()).as_bytes()],
        )
    }

    /// In the order in which to try them.
    pub fn origins(&self) -> io::Result<Vec<Origin>> {
        let has_memory = memory::take(self.dir, &self.fingerprint())?;
        let origins = [(Origin::Memory, has_memory), (Origin::Boot, self.boot().exists()), (Origin::Nothing, true)];
        Ok(origins.into_iter().filter_map(|(origin, is_there)| is_there.then_some(origin)).collect())
    }

    fn programs(&self) -> io::Result<PathBuf> {
        let folder = self.cache().join("programs");
        provide(&folder, |draft| {
            let files = match self.tools.kernel {
                Kernel::Gvisor => vec![(nest::MONITOR, MONITOR.to_vec()), (nest::AGENT, GUEST.to_vec())],
                Kernel::Microvm => vec![(
                    nest::INITRAMFS,
                    initramfs::pack(MONITOR, GUEST, &self.tools.folder.join(installing::MODULES))?,
                )],
            };
            let write = |(name, bytes)| {
                fs::write(draft.join(name), bytes)
                    .and_then(|()| fs::set_permissions(draft.join(name), Permissions::from_mode(0o555)))
            };
            files.into_iter().try_for_each(write)
        })
        .map(|()| folder)
    }

    /// Turns a container's plan into this one's.
    pub fn adapt(&self, plan: &mut Plan, origin: Origin) -> io::Result<()> {
        let (Spec { caps, output, volumes, .. }, is_gvisor) = (self.spec, self.tools.kernel == Kernel::Gvisor);
        crate::remove_tree(&self.dir.join(OUTPUT))
            .and_then(|()| fs::DirBuilder::new().mode(0o700).create(self.dir.join(OUTPUT)))?;
        let memory = match origin {
            Origin::Memory => Some(memory::taken(self.dir)),
            Origin::Boot => Some(self.boot()),
            Origin::Nothing => None,
        };
        let mut folders =
            vec![(self.programs()?, nest::PROGRAMS.into(), false), (self.dir.join(OUTPUT), nest::OUTPUT.into(), true)];
        folders.extend(self.tools.folder.exists().then(|| (self.tools.folder.clone(), nest::TOOLS.into(), false)));
        folders.extend(memory.clone().map(|folder| (folder, nest::MEMORY.into(), false)));
        plan.root.nest = Some(stockade_jail::Nest { root: nest::ROOT.into(), folders, confines_itself: is_gvisor });
        plan.root
            .additions
            .devices
            .extend((!is_gvisor && !self.tools.is_emulated).then(|| (tools::KVM.into(), tools::KVM.into())));
        plan.caps = Caps {
            // The jail gets a quarter more, for an agent.
            cpus: (caps.cpus - 0.25).max(0.01),
            memory_bytes: caps.memory_bytes + caps.memory_bytes / 16 + OWN_MEMORY,
            pids: 2 * caps.pids + OWN_PIDS,
        };
        (plan.handles, plan.clone3_pass) = (plan.cgroup.memory_stat().map(Handle::Read).into_iter().collect(), None);

        let spool = SpoolFile {
            fd: 0,
            process_bytes: output.process_bytes,
            total_bytes: output.sandbox_bytes,
            headroom_bytes: output.headroom_bytes,
        };
        plan.input = serde_json::to_string(&Nest {
            listener_fd: LISTENER_FD,
            kernel: match self.tools.kernel {
                Kernel::Gvisor => nest::Kernel::Gvisor { memory_stat_fd: FIRST_HANDLE_FD },
                Kernel::Microvm => nest::Kernel::Qemu {
                    cpus: self.cpus(),
                    is_emulated: self.tools.is_emulated,
                    tsc_khz: tools::tsc_khz(),
                },
            },
            program: self.tools.program.clone(),
            has_memory: memory.is_some(),
            saves_boot: !is_gvisor && origin == Origin::Nothing,
            volumes: volumes.iter().map(|volume| volume.at.clone()).collect(),
            workload: Workload { memory_bytes: caps.memory_bytes, pids: caps.pids, spool },
        })?;
        Ok(())
    }

    /// Waits until the kernel runs.
    pub fn finish(&self, origin: Origin) -> io::Result<()> {
        let ready = ask(self.dir, nest::READY);
        crate::remove_tree(&memory::taken(self.dir))?;
        match (ready, origin, self.tools.kernel) {
            (Ok(_), Origin::Nothing, Kernel::Microvm) => {
                provide(&self.boot(), |draft| memory::link_files(&self.dir.join(OUTPUT), draft))
                    .and_then(|()| memory::clear_output(self.dir))
            }
            (Err(error), Origin::Boot, _) => crate::remove_tree(&self.boot()).and(Err(error)),
            (ready, ..) => ready.map(drop),
        }
    }
}

/// Gives the connection, once the monitor has said yes.
fn ask(dir: &Path, request: u8) -> io::Result<std::os::unix::net::UnixStream> {
    let (mut said, mut first) = (Vec::new(), [!nest::YES]);
    if let Ok(mut monitor) = reach_socket(dir) {
        monitor.set_read_timeout(Some(PATIENCE))?;
        match monitor.write_all(&[request]).and_then(|()| monitor.read_exact(&mut first)) {
            Ok(()) if first == [nest::YES] => return Ok(monitor),
            Ok(()) => drop(first.chain(monitor).take(4096).read_to_end(&mut said)),
            Err(_) => {}
        }
    }
    said.extend(last_words(dir).unwrap_or_default().bytes());
    Err(io::Error::other(if said.is_empty() {
        "the monitor does not answer".into()
    } else {
        format!("{:?}", String::from_utf8_lossy(&said).trim_matches(['\0', '\n']))
    }))
}

/// Why the monitor has ended, if it has said.
pub fn last_words(dir: &Path) -> io::Result<String> {
    use rustix::fs::{Mode, OFlags};
    let (path, mut said) = (dir.join(OUTPUT).join(nest::FAILURE), Vec::new());
    let file =
        fs::File::from(rustix::fs::open(path, OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC, Mode::empty())?);
    file.take(4096).read_to_end(&mut said).map(|_| String::from_utf8_lossy(&said).into())
}
