//! Finds what runs a tier: in the data directory, where `tier install` puts it, or else on the host.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use stockade_wire::nest;

use super::{Boundary, Kernel};
use crate::Check;

pub const KVM: &str = "/dev/kvm";
/// A jail sees no more of the host than `/usr`.
const FOLDERS: [&str; 2] = ["usr/local/bin", "usr/bin"];

pub struct Tools {
    pub kernel: Kernel,
    pub folder: PathBuf,
    pub on_host: PathBuf,
    /// In the jail.
    pub program: PathBuf,
    pub is_emulated: bool,
    /// Changes when any of them does.
    pub version: String,
}

pub(super) fn folder(data_dir: &Path, kernel: Kernel) -> PathBuf {
    data_dir.join("tiers").join(kernel.name())
}

/// On the host, and in the jail.
pub(super) fn find_program(folder: &Path, kernel: Kernel) -> Option<(PathBuf, PathBuf)> {
    let name = if kernel == Kernel::Gvisor { "runsc" } else { "qemu-system-x86_64" };
    let places = [(folder, nest::TOOLS), ("/".as_ref(), "/")].into_iter().flat_map(|(on_host, in_jail)| {
        FOLDERS.map(|bin| (on_host.join(bin).join(name), Path::new(in_jail).join(bin).join(name)))
    });
    places.into_iter().find(|(on_host, _)| on_host.is_file())
}

/// Those before 2024 lack much. In the one of Debian 12, even `ls` fails.
pub(super) fn is_old_runsc(program: &Path) -> bool {
    let said = std::process::Command::new(program).arg("--version").output().map(|it| it.stdout).unwrap_or_default();
    String::from_utf8_lossy(&said)
        .split(|it: char| !it.is_ascii_digit())
        .find(|it| it.len() == 8)
        .is_some_and(|day| day < "2024")
}

fn of_processor(key: &str) -> Option<String> {
    static TEXT: std::sync::LazyLock<String> =
        std::sync::LazyLock::new(|| fs::read_to_string("/proc/cpuinfo").unwrap_or_default());
    TEXT.lines().find_map(|line| Some(line.strip_prefix(key)?.split_once(':')?.1.trim().into()))
}

/// An emulated kernel that is left to measure it often hangs.
pub(super) fn tsc_khz() -> Option<u64> {
    Some((of_processor("bogomips")?.parse::<f64>().ok()? * 500.0) as u64)
}

/// Some hosts have the device, and can run no ordinary guest with it.
fn has_kvm() -> bool {
    let has_flag = of_processor("flags").is_some_and(|flags| flags.split(' ').any(|it| it == "vmx" || it == "svm"));
    has_flag && fs::File::options().read(true).write(true).open(KVM).is_ok()
}

impl Tools {
    pub fn find(data_dir: &Path, kernel: Kernel, is_root: bool) -> Result<Self, Check> {
        let (name, folder) = (kernel.name(), folder(data_dir, kernel));
        let absent = |what: &str| {
            Check::limited(
                name,
                format!("{what} is not installed"),
                format!("run `stockade tier install {name}` on the server's host"),
            )
        };
        if !is_root {
            return Err(Check::limited(name, "it needs a server that runs as root", "run `stockade serve` as root"));
        } else if kernel == Kernel::Microvm && !cfg!(target_arch = "x86_64") {
            return Err(Check::limited(name, "it needs an x86-64 host", "use the `gvisor` tier"));
        }
        let (on_host, program) = find_program(&folder, kernel)
            .ok_or_else(|| absent(if kernel == Kernel::Gvisor { "runsc" } else { "QEMU" }))?;
        let stamp =
            |path: &Path| path.metadata().map(|it| format!("{} {} {};", it.len(), it.mtime(), it.mtime_nsec())).ok();
        let (mut version, is_emulated) = (stamp(&on_host).unwrap_or_default(), kernel == Kernel::Microvm && !has_kvm());
        if kernel == Kernel::Microvm {
            version += &stamp(&folder.join(nest::KERNEL)).ok_or_else(|| absent("its kernel"))?;
        }
        version += &format!("{name} {is_emulated} {:?}", of_processor("flags"));
        Ok(Self { kernel, folder, on_host, program, is_emulated, version })
    }
}

pub fn diagnose_tiers(data_dir: &Path) -> std::io::Result<[Check; 2]> {
    let is_root = stockade_jail::users::is_host_root()?;
    let check = |tools: Tools| {
        let (name, versions) = (tools.kernel.name(), Boundary::of(&tools).describe());
        match tools.kernel {
            Kernel::Microvm if tools.is_emulated => Check::limited(
                name,
                format!("{versions}; KVM does not work here"),
                "use a host that has it; for tests, `serve --allow-emulation`",
            ),
            Kernel::Microvm => Check::ok(name, format!("{versions}; KVM works")),
            Kernel::Gvisor if is_old_runsc(&tools.on_host) => Check::limited(
                name,
                format!("{versions} is from before 2024, and some programs fail on it"),
                "run `stockade tier install gvisor`, or put a newer one in /usr/local/bin",
            ),
            Kernel::Gvisor => Check::ok(name, versions),
        }
    };
    Ok([Kernel::Gvisor, Kernel::Microvm]
        .map(|kernel| Tools::find(data_dir, kernel, is_root).map_or_else(|it| it, check)))
}
