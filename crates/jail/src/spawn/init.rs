//! A sandbox's first process, from its clone to its executing the agent.
//!
//! It sets up with the spawner's rights and enters the sandbox's user namespace last. So the mount, PID, network, IPC
//! and UTS namespaces belong to the spawner's, and no capability gained inside a sandbox counts in them.

use std::convert::Infallible;
use std::fs::{self, File};
use std::io::{self, Write};
use std::os::fd::{AsFd, AsRawFd, OwnedFd};
use std::os::unix::fs::chown;

use rustix::fs::{Mode, OFlags};
use rustix::net::{AddressFamily, SocketType};
use rustix::thread::{LinkNameSpaceType, UnshareFlags, move_into_link_name_space};

use super::channel::Channel;
use super::{Handle, Plan, Proceed, Report, confine};
use crate::error::{Context, check};
use crate::users::{IDS, IdMap};
use crate::{mounts, network, rootfs, seccomp};

pub struct Namespaces {
    pub users: File,
    pub cgroup: Option<File>,
}

pub struct Init<'a> {
    pub plan: &'a Plan,
    pub namespaces: Namespaces,
    pub reports: &'a Channel,
    pub program: OwnedFd,
    pub listener: OwnedFd,
}

impl Init<'_> {
    /// Returns only after a failure, which it has reported.
    pub fn run(&self) {
        // Copied out of the way of the descriptors that the agent inherits.
        let Ok(reports) = confine::lift(self.reports.0.as_fd()).map(Channel) else { return };
        let Err(error) = self.become_agent();
        let _ = reports.send(&Report::from(&error), &[]);
    }

    fn become_agent(&self) -> io::Result<Infallible> {
        let plan = self.plan;
        rustix::process::setsid()?;
        // If the host runs out of memory, sandboxes go first.
        let _ = fs::write("/proc/self/oom_score_adj", "500");
        self.enter_namespaces()?;
        confine::take_agent_ids(plan.ids)?;
        let handles = plan.handles.iter().map(|handle| self.open(handle)).collect::<io::Result<Vec<_>>>()?;

        let builder = rootfs::Builder { plan: &plan.root, ids: plan.ids, users: self.namespaces.users.as_fd() };
        let parts = builder.prepare(&plan.scratch)?;
        self.set_up_network(&parts.sysctl)?;
        // A kernel that cannot give a way out still gives a closed sandbox. The server sees that these are no sockets.
        let sockets = network::open().or_else(|_| io::pipe().map(|(a, b)| [a.into(), b.into()]))?;
        builder.enter(&parts, self.wait_for_disks()?)?;

        move_into_link_name_space(self.namespaces.users.as_fd(), Some(LinkNameSpaceType::User))
            .context("enter the user namespace")?;
        confine::limit_resources(plan)?;
        if !plan.root.nest.as_ref().is_some_and(|nest| nest.confines_itself) {
            // Seccomp refuses new namespaces too; this holds even for the agent.
            set_sysctl(&parts.sysctl, "user/max_user_namespaces", "0")?;
            seccomp::install(plan.clone3_pass)?;
            confine::drop_capabilities()?;
        }
        confine::execute(
            self.program.as_fd(),
            &plan.input,
            [self.listener.try_clone()?].into_iter().chain(sockets).chain(handles),
        )
    }

    fn enter_namespaces(&self) -> io::Result<()> {
        for tasks in self.plan.cgroup.tasks_files() {
            fs::write(&tasks, "0").context(format_args!("join {}", tasks.display()))?;
        }
        let mut flags = UnshareFlags::NEWNET | UnshareFlags::NEWIPC | UnshareFlags::NEWUTS;
        match &self.namespaces.cgroup {
            Some(made) => move_into_link_name_space(made.as_fd(), Some(LinkNameSpaceType::ControlGroup))?,
            None => flags |= UnshareFlags::NEWCGROUP,
        }
        // SAFETY: the descriptor table stays as it is.
        unsafe { rustix::thread::unshare_unsafe(flags) }.context("create network, IPC and UTS namespaces")?;
        rustix::system::sethostname(self.plan.hostname.as_bytes())?;
        Ok(rustix::system::setdomainname(b"(none)")?)
    }

    fn open(&self, handle: &Handle) -> io::Result<OwnedFd> {
        match handle {
            Handle::Read(path) => Ok(File::open(path)?.into()),
            Handle::Write(path) => Ok(File::options().write(true).open(path)?.into()),
            Handle::ReadWrite(path) => Ok(File::options().read(true).write(true).open(path)?.into()),
            Handle::Cgroup(path) => {
                // Starting a process there takes write access to it and to the common parent. No limit is handed over.
                for folder in path.ancestors().take(2) {
                    chown(folder.join("cgroup.procs"), Some(self.plan.ids.agent()), None)?;
                }
                let mount = mounts::detach(path, false)?;
                mounts::restrict(mount.as_fd(), mounts::INERT)?;
                Ok(rustix::fs::openat(&mount, ".", OFlags::DIRECTORY | OFlags::CLOEXEC, Mode::empty())?)
            }
        }
    }

    fn set_up_network(&self, sysctl: &File) -> io::Result<()> {
        let socket = rustix::net::socket(AddressFamily::INET, SocketType::DGRAM, None)?;
        // SAFETY: `ifreq` is plain data, for which zero is valid.
        let mut request: libc::ifreq = unsafe { std::mem::zeroed() };
        request.ifr_name[..2].copy_from_slice(&[b'l' as _, b'o' as _]);
        request.ifr_ifru.ifru_flags = libc::IFF_UP as _;
        // SAFETY: this request reads one `ifreq` through the pointer, which is valid for the call.
        check(unsafe { libc::ioctl(socket.as_raw_fd(), libc::SIOCSIFFLAGS as _, &request) })
            .context("bring up loopback")?;
        // Nobody inside has capabilities over this network, so low ports and ping are open to all.
        set_sysctl(sysctl, "net/ipv4/ip_unprivileged_port_start", "0")?;
        match self.plan.ids {
            IdMap::Range(base) => {
                set_sysctl(sysctl, "net/ipv4/ping_group_range", &format!("{base} {}", base + IDS - 1))
            }
            IdMap::Subordinate | IdMap::Single(..) => set_sysctl(sysctl, "net/ipv4/ping_group_range", "0 0"),
        }
    }

    /// Its own, then its volumes.
    fn wait_for_disks(&self) -> io::Result<Vec<OwnedFd>> {
        let (Proceed, fds) = self.reports.receive()?.ok_or_else(|| io::Error::other("the start was called off"))?;
        if !fds.is_empty() {
            return Ok(fds);
        }
        let dirs = [&self.plan.dir].into_iter().chain(self.plan.root.volumes.iter().map(|volume| &volume.dir));
        dirs.map(|dir| mounts::detach(&dir.join("disk"), false)).collect()
    }
}

fn set_sysctl(sysctl: &File, name: &str, value: &str) -> io::Result<()> {
    let set = || {
        let file = rustix::fs::openat(sysctl, name, OFlags::WRONLY | OFlags::CLOEXEC, Mode::empty())?;
        File::from(file).write_all(value.as_bytes())
    };
    set().context(format_args!("set {name}"))
}
