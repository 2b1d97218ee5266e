//! What this host, and the user that the server runs as, can give a sandbox.

use std::io;

use stockade_jail::cgroup::{self, Cgroup, Controller};
use stockade_jail::users::subordinate::Subordinate;
use stockade_jail::users::{self, USER};

use crate::{Capabilities, Ids};

pub struct Host {
    pub is_root: bool,
    pub subordinate: Option<Subordinate>,
    /// Sandboxes' cgroups go beneath it. It may have no controller.
    pub cgroup: Cgroup,
    /// Why it lacks a controller, if it does.
    pub cgroup_fault: Option<String>,
    pub limits_processes_by_rlimit: bool,
}

impl Host {
    pub fn detect() -> io::Result<Self> {
        let is_root = users::is_host_root()?;
        let (cgroup, cgroup_fault) = match cgroup::discover() {
            Ok(cgroup) => {
                let missing: Vec<_> =
                    Controller::ALL.into_iter().filter(|it| !cgroup.has(*it)).map(Controller::name).collect();
                let fault = format!("this process cannot create cgroups for {}", missing.join(", "));
                (cgroup, (!missing.is_empty()).then_some(fault))
            }
            Err(error) => (Cgroup::default(), Some(error.to_string())),
        };
        Ok(Self {
            is_root,
            subordinate: if is_root { None } else { Subordinate::find() },
            limits_processes_by_rlimit: !is_root && !cgroup.has(Controller::Pids) && users::obeys_process_rlimit()?,
            cgroup,
            cgroup_fault,
        })
    }

    /// An ordinary user gets sandboxes that list what is unenforced. Root is expected to enforce everything.
    pub fn require_limits(&self) -> io::Result<()> {
        match &self.cgroup_fault {
            Some(fault) if self.is_root => Err(io::Error::other(format!("cannot enforce limits: {fault}"))),
            _ => Ok(()),
        }
    }

    pub fn capabilities(&self) -> Capabilities {
        Capabilities {
            limits_cpus: self.cgroup.has(Controller::Cpu),
            limits_memory: self.cgroup.has(Controller::Memory),
            limits_disk: self.is_root,
            limits_pids: self.cgroup.has(Controller::Pids) || self.limits_processes_by_rlimit,
            freezes: self.cgroup.can_freeze(),
            layer_user: self.is_root.then_some(USER),
            ids: match (self.is_root, &self.subordinate) {
                (true, _) => Ids::OwnRange,
                (false, Some(_)) => Ids::Subordinate,
                (false, None) => Ids::One,
            },
        }
    }
}
