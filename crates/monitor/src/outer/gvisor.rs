//! All that is specific to `runsc`. It keeps to flags that every release since 2022 takes.

use std::fs::{self, File};
use std::io::{self, PipeReader, PipeWriter};
use std::net::Ipv4Addr;
use std::os::fd::{AsFd, FromRawFd};
use std::os::unix::fs::FileExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use rustix::mount::MountFlags;
use rustix::thread::UnshareFlags;
use serde_json::json;
use stockade_wire::nest::{MONITOR, Nest, PROGRAMS, ROOT};

use super::Machine;
use super::process::Watched;
use crate::inner::{GVISOR_DISK, GVISOR_PROGRAMS, KEPT_CAPABILITIES, SETUP_CAPABILITIES};
use crate::trunk::{Outbox, Signal};
use crate::{IN_GVISOR, interfaces};

const BUNDLE: &str = "/private/bundle";
const STATE: &str = "/private/runsc";
const NAME: &str = "sandbox";
const ENDS_WITHIN: Duration = Duration::from_secs(30);
/// About as fast as a program takes memory, in bytes a second.
const FILL_RATE: f64 = 2e9;

pub struct Runsc {
    program: PathBuf,
    /// Its standard input and output, which outlast a checkpoint.
    trunk: (PipeReader, PipeWriter),
    running: Option<Watched>,
}

impl Runsc {
    /// Also gives this side of the trunk.
    pub fn new(nest: &Nest) -> io::Result<(Self, PipeReader, PipeWriter)> {
        let ((from, its_output), (its_input, to)) = (io::pipe()?, io::pipe()?);
        let _ = (rustix::pipe::fcntl_setpipe_size(&from, 1 << 18), rustix::pipe::fcntl_setpipe_size(&to, 1 << 18));
        fs::create_dir(BUNDLE)
            .and_then(|()| fs::write(format!("{BUNDLE}/config.json"), specification(nest).to_string()))?;
        Ok((Self { program: nest.program.clone(), trunk: (its_input, its_output), running: None }, from, to))
    }

    fn command(&self) -> Command {
        let mut runsc = Command::new(&self.program);
        runsc.args(["--root", STATE, "--ignore-cgroups", "--network=sandbox", "--net-raw", "--overlay2=none"]);
        // Protected paths are mounts, and Linux lets those be renamed from another mount namespace than the gofer's.
        runsc.arg("--directfs=false");
        runsc
    }
}

fn specification(nest: &Nest) -> serde_json::Value {
    let bind = |from: &Path, to: &Path, mode: &str| json!({ "type": "bind", "source": from, "destination": to, "options": ["rbind", mode] });
    let in_root = |path: &Path| Path::new(ROOT).join(path.strip_prefix("/").unwrap_or(path));
    let shared_memory = format!("size={}", nest.workload.memory_bytes / 2);
    let mut mounts = vec![
        json!({ "type": "tmpfs", "source": "shm", "destination": "/dev/shm", "options": ["mode=1777", shared_memory] }),
        bind(&in_root("dev".as_ref()), GVISOR_DISK.as_ref(), "rw"),
        bind(PROGRAMS.as_ref(), GVISOR_PROGRAMS.as_ref(), "ro"),
    ];
    // Else what others write to a volume would not be seen.
    let apart = nest.volumes.iter();
    mounts.extend(
        apart
            .filter(|it| in_root(it).canonicalize().is_ok_and(|real| real == in_root(it) && real.is_dir()))
            .map(|it| bind(&in_root(it), it, "rw")),
    );
    let capabilities: Vec<_> = KEPT_CAPABILITIES.iter().chain(&SETUP_CAPABILITIES).map(|(name, _)| *name).collect();
    json!({
        "ociVersion": "1.0.0",
        "hostname": NAME,
        "root": { "path": ROOT },
        "mounts": mounts,
        "process": {
            "args": [format!("{GVISOR_PROGRAMS}/{MONITOR}"), IN_GVISOR], "cwd": "/", "user": { "uid": 0, "gid": 0 }, "env": ["HOME=/"],
            "capabilities": { "bounding": capabilities, "effective": capabilities, "permitted": capabilities },
        },
        "linux": { "namespaces": [{ "type": "network", "path": "/proc/self/ns/net" }, { "type": "pid" }, { "type": "mount" }] },
    })
}

/// gVisor copies this namespace's loopback, on which every address is then local. Connections on that can be saved,
/// which on any other interface they cannot.
fn enter_own_network() -> io::Result<()> {
    // SAFETY: the descriptor table stays as it is.
    unsafe { rustix::thread::unshare_unsafe(UnshareFlags::NEWNET | UnshareFlags::NEWNS) }?;
    interfaces::bring_up("lo")?;
    interfaces::set_address("lo:1", Ipv4Addr::new(126, 255, 255, 254), 1)?;
    interfaces::set_address("lo:2", Ipv4Addr::new(223, 255, 255, 254), 1)?;
    // Older releases take a file here for a sign of the host's own namespace, and newer kernels have it in all.
    Ok(rustix::mount::mount(c"tmpfs", c"/proc/sys/net/core", c"tmpfs", MountFlags::RDONLY, None)?)
}

impl Machine for Runsc {
    fn start(&mut self, memory: Option<&Path>) -> io::Result<()> {
        // Some releases leave a restored sandbox on record when it ends.
        let _ = fs::remove_dir_all(STATE);
        let mut runsc = self.command();
        match memory {
            Some(memory) => runsc.args(["restore", "--image-path"]).arg(memory),
            None => runsc.arg("run"),
        };
        runsc.args(["--bundle", BUNDLE, NAME]).stdin(self.trunk.0.try_clone()?).stdout(self.trunk.1.try_clone()?);
        // SAFETY: these only make system calls.
        unsafe { runsc.pre_exec(enter_own_network).pre_exec(super::shortcuts::take) };
        Watched::start(runsc).map(|it| self.running = Some(it))
    }

    /// A checkpoint ends the sandbox, even one that fails.
    fn save(&mut self, memory: &Path) -> io::Result<()> {
        let running = self.running.take().ok_or(io::ErrorKind::NotConnected)?;
        // Its control socket is in that namespace.
        let (network, mut runsc) = (File::open(format!("/proc/{}/ns/net", running.pid))?, self.command());
        // SAFETY: it only makes a system call.
        unsafe { runsc.pre_exec(move || Ok(rustix::thread::move_into_link_name_space(network.as_fd(), None)?)) };
        match running.ends_by(|| runsc.args(["checkpoint", "--image-path"]).arg(memory).arg(NAME).output(), ENDS_WITHIN)
        {
            (Ok(output), true) if output.status.success() => Ok(()),
            (output, _) => super::give_up(&format_args!(
                "the checkpoint failed: {:.1000}",
                String::from_utf8_lossy(&output?.stderr)
            )),
        }
    }

    fn go_on(&mut self, memory: &Path) -> io::Result<()> {
        self.start(Some(memory))
    }
}

/// To the host's kernel the sandbox is one program, which it would kill whole. So the inner part is told in time.
pub fn watch_memory(stat_fd: i32, limit: u64, outbox: Outbox) -> io::Result<()> {
    // SAFETY: the server passed it for this, and nothing else owns it.
    let (stat, mut text) = (unsafe { File::from_raw_fd(stat_fd) }, [0; 4096]);
    crate::spawn(move || {
        loop {
            let length = stat.read_at(&mut text, 0).unwrap_or(0);
            let used = String::from_utf8_lossy(&text[..length])
                .lines()
                .find_map(|line| line.strip_prefix("shmem ")?.parse().ok());
            let seconds = match limit.checked_sub(used.unwrap_or(0)) {
                Some(left) => (left as f64 / FILL_RATE).clamp(0.01, 0.5),
                None => {
                    outbox.send(Signal::OutOfMemory.frame());
                    0.1
                }
            };
            std::thread::sleep(Duration::from_secs_f64(seconds));
        }
    })
}
