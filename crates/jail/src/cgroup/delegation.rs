//! Gets a v2 cgroup whose controllers this process may hand to children.
//!
//! That takes a cgroup with no process in it. So the server must have one to itself, and steps down into a leaf.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};
use std::{fs, io};

use super::discovery::{is_writable, own_unified};
use super::{Cgroup, Controller, write};
use crate::Context;

const SERVER_LEAF: &str = "stockade-server";

pub(super) fn claim() -> io::Result<Cgroup> {
    let own = own_unified()?;
    let has_systemd = Path::new("/run/systemd/system").exists();
    // The root of the whole hierarchy, which has no `cgroup.type`, may hold processes and limited children at once.
    let is_top = !own.join("cgroup.type").exists();
    let base = match own.parent() {
        Some(parent) if own.ends_with(SERVER_LEAF) && is_writable(parent) => parent.to_owned(),
        _ if is_top && is_writable(&own) && !has_systemd => own,
        _ if !is_top && is_writable(&own) && is_alone(&own)? => step_down(own)?,
        _ if has_systemd => step_down(enter_scope(&own)?)?,
        _ if is_writable(&own) => {
            return Err(io::Error::other(format!("other processes share the cgroup {}", own.display())));
        }
        _ => return Err(io::Error::other(format!("the cgroup {} is not writable", own.display()))),
    };
    let offered = fs::read_to_string(base.join("cgroup.controllers"))?;
    let usable = Controller::ALL.into_iter().filter(|wanted| offered.split_whitespace().any(|it| it == wanted.name()));
    let cgroup = Cgroup { unified: true, folders: usable.map(|controller| (controller, base.clone())).collect() };
    if cgroup.unified().is_some() {
        cgroup.enable_controllers(&base)?;
    }
    Ok(cgroup)
}

fn is_alone(cgroup: &Path) -> io::Result<bool> {
    Ok(fs::read_to_string(cgroup.join("cgroup.procs"))?.trim() == std::process::id().to_string())
}

fn step_down(base: PathBuf) -> io::Result<PathBuf> {
    let leaf = base.join(SERVER_LEAF);
    fs::create_dir_all(&leaf).context(format_args!("create the cgroup {}", leaf.display()))?;
    write(&leaf, "cgroup.procs", 0)?;
    Ok(base)
}

/// Has systemd move this process into a delegated scope. The scope lasts as long as any sandbox in it.
fn enter_scope(from: &Path) -> io::Result<PathBuf> {
    let pid = std::process::id().to_string();
    let unit = format!("stockade-{pid}-{:x}.scope", getrandom::u32().map_err(io::Error::other)?);
    let manager = if rustix::process::geteuid().is_root() { "--system" } else { "--user" };
    let output = Command::new("busctl")
        .args([manager, "--timeout=10", "call", "org.freedesktop.systemd1", "/org/freedesktop/systemd1"])
        .args(["org.freedesktop.systemd1.Manager", "StartTransientUnit", "ssa(sv)a(sa(sv))", &unit, "fail", "3"])
        .args(["PIDs", "au", "1", &pid, "Delegate", "b", "true", "CollectMode", "s", "inactive-or-failed", "0"])
        .stdin(Stdio::null())
        .output()
        .context("run busctl")?;
    if !output.status.success() {
        let why = String::from_utf8_lossy(&output.stderr);
        return Err(io::Error::other(format!("systemd gave no scope: {}", why.trim())));
    }
    let deadline = Instant::now() + Duration::from_secs(10);
    while Instant::now() < deadline {
        let now = own_unified()?;
        if now.ends_with(&unit) && is_writable(&now) {
            return Ok(now);
        }
        std::thread::sleep(Duration::from_millis(2));
    }
    Err(io::Error::other(format!("systemd did not move this process out of {}", from.display())))
}
