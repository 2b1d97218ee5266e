use serde::{Deserialize, Serialize};

/// What the agent is given when it starts: JSON on its standard input. Numbers named `fd` are inherited descriptors.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Boot {
    /// A listening stream socket. The newest connection is the link.
    pub listener_fd: i32,
    pub entry: CgroupEntry,
    pub oom_kills: Option<Counter>,
    pub refused_forks: Option<Counter>,
    /// The limit on the workload's processes and threads.
    pub pids: u64,
    /// Whether the disk is the sandbox's own, so that its being full is the workload's doing.
    pub own_disk: bool,
    pub spool: SpoolFile,
    /// It differs from Linux in ways that no probe shows.
    #[serde(default)]
    pub is_on_gvisor: bool,
}

/// Where output is kept: a file outside the sandbox's disk, which lasts as long as that does.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct SpoolFile {
    pub fd: i32,
    pub process_bytes: u64,
    pub total_bytes: u64,
    /// It does not grow while its filesystem has less than this free.
    pub headroom_bytes: u64,
}

/// How a new process gets into the workload's cgroup.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum CgroupEntry {
    #[default]
    None,
    /// cgroup v1: it writes `0` to each of these `tasks` files.
    Tasks { fds: Vec<i32> },
    /// cgroup v2: `clone3` starts it in this folder. Seccomp admits `clone3` only with `pass` as arguments 3 and 4.
    Clone { fd: i32, pass: [u64; 2] },
}

/// A line `KEY N` in a cgroup file.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Counter {
    pub fd: i32,
    pub key: String,
}
