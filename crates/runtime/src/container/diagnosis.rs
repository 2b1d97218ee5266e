//! What this host lacks for the container tier, and how to mend it.

use std::path::Path;
use std::{fs, io};

use rustix::thread::{CapabilitySet, capabilities};
use serde::Serialize;
use stockade_jail::disk::{Blank, Shelf};

use super::host::Host;

pub(super) const APPARMOR_SWITCH: &str = "/proc/sys/kernel/apparmor_restrict_unprivileged_userns";

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Ok,
    /// Sandboxes run, without something.
    Limited,
    /// Sandboxes do not run.
    Failed,
}

#[derive(Clone, Debug, Serialize)]
pub struct Check {
    pub name: &'static str,
    pub verdict: Verdict,
    pub detail: String,
    pub remedy: Option<String>,
}

impl Check {
    pub fn ok(name: &'static str, detail: impl Into<String>) -> Self {
        Self { name, verdict: Verdict::Ok, detail: detail.into(), remedy: None }
    }

    pub fn limited(name: &'static str, detail: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self { name, verdict: Verdict::Limited, detail: detail.into(), remedy: Some(remedy.into()) }
    }

    pub fn failed(name: &'static str, detail: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self { verdict: Verdict::Failed, ..Self::limited(name, detail, remedy) }
    }
}

/// Looks at the host without starting a sandbox. `data_dir` must exist.
pub fn diagnose(data_dir: &Path) -> io::Result<Vec<Check>> {
    let host = Host::detect()?;
    let in_docker = ["/.dockerenv", "/run/.containerenv"].iter().any(|marker| Path::new(marker).exists());
    Ok(vec![
        kernel(&host),
        namespaces(&host, in_docker)?,
        users(&host),
        cgroups(&host, in_docker),
        disks(&host, in_docker),
        snapshots(&host, data_dir),
        data_directory(&host, data_dir)?,
    ])
}

fn kernel(host: &Host) -> Check {
    let release = rustix::system::uname().release().to_string_lossy().into_owned();
    let numbers: Vec<u32> = release.split(['.', '-']).map_while(|part| part.parse().ok()).collect();
    // Root's layers are id-mapped; a user's process limit must count each sandbox apart.
    let minor = if host.is_root { 19 } else { 14 };
    if numbers >= vec![5, minor] {
        return Check::ok("kernel", format!("Linux {release}"));
    }
    Check::failed("kernel", format!("Linux {release} is too old"), format!("use Linux 5.{minor} or later"))
}

pub(super) fn sysctl_is(path: &str, value: &str) -> bool {
    fs::read_to_string(path).is_ok_and(|text| text.trim() == value)
}

fn namespaces(host: &Host, in_docker: bool) -> io::Result<Check> {
    const NAME: &str = "namespaces";
    let filtered = fs::read_to_string("/proc/self/status")?.contains("Seccomp:\t2");
    let has_profile = fs::read_to_string("/proc/self/attr/current").is_ok_and(|label| label.starts_with("stockade"));
    Ok(if sysctl_is("/proc/sys/user/max_user_namespaces", "0") {
        Check::failed(NAME, "user namespaces are switched off", "run `sudo sysctl -w user.max_user_namespaces=15000`")
    } else if host.is_root && !capabilities(None)?.effective.contains(CapabilitySet::SYS_ADMIN) {
        let remedy = "in Docker, start the container with `--privileged` and a volume for the data directory";
        Check::failed(NAME, "root lacks CAP_SYS_ADMIN", remedy)
    } else if host.is_root {
        Check::ok(NAME, "available to root")
    } else if sysctl_is("/proc/sys/kernel/unprivileged_userns_clone", "0") {
        let remedy = "run `sudo sysctl -w kernel.unprivileged_userns_clone=1`, or run Stockade as root";
        Check::failed(NAME, "only root may create user namespaces", remedy)
    } else if sysctl_is(APPARMOR_SWITCH, "1") && !has_profile {
        let program = std::env::current_exe()?;
        let remedy = format!("run `sudo {} doctor --fix` to install a profile for it", program.display());
        Check::failed(NAME, "AppArmor restricts user namespaces", remedy)
    } else if in_docker && filtered {
        let remedy = "start the container with `--security-opt seccomp=unconfined --security-opt apparmor=unconfined \
                      --security-opt systempaths=unconfined`";
        Check::limited(NAME, "this container's seccomp filter may refuse namespaces", remedy)
    } else {
        Check::ok(NAME, "available without root")
    })
}

fn users(host: &Host) -> Check {
    match (host.is_root, &host.subordinate) {
        (true, _) => Check::ok("users", "each sandbox has 65536 ids of its own"),
        (false, Some(_)) => Check::ok("users", "sandboxes share your uid and your subordinate ids"),
        (false, None) => Check::limited(
            "users",
            "sandboxes have only `user`, which is your uid; `--user root` is refused",
            "install the `uidmap` package, and run `sudo stockade doctor --fix` to get a uid range",
        ),
    }
}

fn cgroups(host: &Host, in_docker: bool) -> Check {
    let Some(fault) = &host.cgroup_fault else {
        let version = if host.cgroup.unified().is_some() { 2 } else { 1 };
        return Check::ok("cgroups", format!("v{version}: cpus, memory and pids are enforced"));
    };
    let remedy = match (host.is_root, in_docker) {
        (true, true) => "start the container with `--privileged`, and make `stockade serve` its only process",
        (true, false) => "start Stockade alone in a writable cgroup that has the cpu, memory and pids controllers",
        (false, _) => "run as root, or on cgroup v2 in a systemd login session that delegates cpu, memory and pids",
    };
    if host.is_root {
        return Check::failed("cgroups", fault, remedy);
    }
    let able = host.capabilities();
    let all = [("cpus", able.limits_cpus), ("memory", able.limits_memory), ("pids", able.limits_pids)];
    let unenforced: Vec<&str> = all.into_iter().filter(|(_, enforced)| !enforced).map(|(name, _)| name).collect();
    Check::limited("cgroups", format!("{fault}; unenforced: {}", unenforced.join(", ")), remedy)
}

fn disks(host: &Host, in_docker: bool) -> Check {
    if !host.is_root {
        return Check::limited("disks", "sandboxes write to plain folders; unenforced: disk", "run as root");
    }
    if let Err(error) = fs::File::open("/dev/loop-control") {
        let remedy = if in_docker { "start the container with `--privileged`" } else { "run `modprobe loop`" };
        return Check::failed("disks", format!("cannot open /dev/loop-control: {error}"), remedy);
    }
    match Blank::format(64) {
        Ok(_) => Check::ok("disks", "each sandbox has an ext4 image of a fixed size"),
        Err(error) => Check::failed("disks", error.to_string(), "install the `e2fsprogs` package"),
    }
}

fn snapshots(host: &Host, data_dir: &Path) -> Check {
    const NAME: &str = "snapshots";
    let remedy = match (host.is_root, host.cgroup.can_freeze()) {
        (true, _) if Shelf::new(data_dir).can_clone() => return Check::ok(NAME, "forks share their disks' blocks"),
        (true, _) => "install the `xfsprogs` package, and give the data directory a disk of 1 GiB or more",
        (false, true) => "run as root",
        (false, false) => {
            return Check::limited(
                NAME,
                "each is a copy of the files, and a pause is made with signals",
                "run as root",
            );
        }
    };
    Check::limited(NAME, "each is a whole copy of the sandbox's files", remedy)
}

fn data_directory(host: &Host, data_dir: &Path) -> io::Result<Check> {
    const NAME: &str = "data directory";
    if !stockade_jail::supports_id_mapping(data_dir)? {
        let purpose = if host.is_root { "id-mapped layers" } else { "writable layers" };
        return Ok(Check::failed(
            NAME,
            format!("{} is on a filesystem that cannot hold {purpose}", data_dir.display()),
            "set STOCKADE_DATA_DIR to a folder on ext4, XFS or btrfs; in Docker, mount a volume there",
        ));
    }
    let disk = rustix::fs::statvfs(data_dir)?;
    Ok(Check::ok(NAME, format!("{} MiB free at {}", (disk.f_bavail * disk.f_frsize) >> 20, data_dir.display())))
}
