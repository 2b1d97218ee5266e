//! Other runners of containers. Each gets the host's `/usr` and `/etc`, the host's network, and `/tmp` in memory.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use serde_json::json;
use stockade_api::random_hex;
use tokio::process::Command;

use super::fixtures::Fixtures;

pub const PEERS: [&str; 5] = ["bwrap", "crun", "runc", "podman", "runsc"];
const SHOWN: [&str; 5] = ["/usr", "/bin", "/lib", "/lib64", "/etc"];

pub struct Peer {
    pub name: &'static str,
    program: PathBuf,
    arguments: Vec<String>,
    /// Podman refuses a long path for this.
    _state: tempfile::TempDir,
}

/// The one that `tier install` has unpacked comes first.
pub fn find(data_dir: &Path, name: &str) -> Option<PathBuf> {
    let path = std::env::var_os("PATH").unwrap_or_default();
    let folders = [data_dir.join("tiers/gvisor/usr/bin")].into_iter().chain(std::env::split_paths(&path));
    folders.map(|folder| folder.join(name)).find(|program| program.is_file())
}

impl Peer {
    /// Nothing if it is not installed.
    pub fn prepare(name: &'static str, data_dir: &Path, fixtures: &Fixtures, script: &str) -> io::Result<Option<Self>> {
        let Some(program) = find(data_dir, name) else { return Ok(None) };
        let (bundle, state) = (data_dir.join(name), tempfile::tempdir_in("/tmp")?);
        fs::create_dir_all(bundle.join("root/tmp"))?;
        let (at, own) = (bundle.display(), state.path().display());
        let shown = || SHOWN.into_iter().filter(|it| Path::new(it).exists());
        let env = fixtures.variables("/tmp").map(|(name, value)| format!("{name}={value}"));
        let inside: Vec<String> = ["/usr/bin/env", "-i", "-C", "/tmp"]
            .map(String::from)
            .into_iter()
            .chain(env)
            .chain(["bash", "-ec", script].map(String::from))
            .collect();
        let words = |text: &str| Vec::from_iter(text.split(' ').map(String::from));
        let mut arguments = match name {
            "bwrap" => words("--unshare-all --share-net --die-with-parent --proc /proc --dev /dev --tmpfs /tmp"),
            "podman" => {
                vec![format!("--root={at}/storage"), format!("--runroot={own}/run"), format!("--tmpdir={own}/tmp")]
            }
            _ => vec![format!("--root={own}")],
        };
        match name {
            "bwrap" => arguments.extend(shown().flat_map(|it| ["--ro-bind", it, it].map(String::from)).chain(inside)),
            "podman" => {
                arguments.extend(words(
                    "--storage-driver=vfs --events-backend=none --cgroup-manager=cgroupfs run --rm --cgroups=disabled",
                ));
                arguments
                    .extend(words("--network=host --tmpfs=/tmp --ulimit=nofile=1024:1024 --ulimit=nproc=4096:4096"));
                arguments.extend(shown().map(|it| format!("--volume={it}:{it}:ro")));
                arguments.extend(["--rootfs".into(), format!("{at}/root")].into_iter().chain(inside));
            }
            _ => {
                let bind = |it| json!({ "type": "bind", "source": it, "destination": it, "options": ["rbind", "ro"] });
                let own = [("proc", "/proc"), ("tmpfs", "/dev"), ("tmpfs", "/tmp")];
                let own = own.map(|(kind, at)| json!({ "type": kind, "source": kind, "destination": at }));
                let config = json!({
                    "ociVersion": "1.0.0", "root": { "path": "root" }, "mounts": Vec::from_iter(own.into_iter().chain(shown().map(bind))),
                    "process": { "args": inside, "cwd": "/", "user": { "uid": 0, "gid": 0 } },
                    "linux": { "namespaces": (["pid", "mount", "ipc", "uts"].map(|kind| json!({ "type": kind }))) },
                });
                fs::write(bundle.join("config.json"), config.to_string())?;
                arguments.extend(words(match name {
                    "crun" => "--cgroup-manager=disabled run",
                    "runsc" => "--ignore-cgroups --network=host run",
                    _ => "run",
                }));
                arguments.push(format!("--bundle={at}"));
            }
        }
        Ok(Some(Self { name, program, arguments, _state: state }))
    }

    pub fn command(&self) -> Command {
        let (mut command, needs_name) = (Command::new(&self.program), !["bwrap", "podman"].contains(&self.name));
        command.args(&self.arguments).args(needs_name.then(|| format!("bench-{}", random_hex(6).unwrap_or_default())));
        command
    }
}
