//! Puts what a tier lacks into the data directory, from the distribution's packages. apt checks their signatures, and
//! nothing is installed on the host.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use stockade_jail::Context;
use stockade_wire::nest::KERNEL;

use super::{Kernel, tools};

pub(super) const MODULES: &str = "modules";
/// Debian's, and Ubuntu's.
const KERNEL_PACKAGES: [&str; 2] = ["linux-image-cloud-amd64", "linux-image-virtual"];
/// Those that the kernel has are loaded at boot: first for the machine, then for container engines.
const WANTED_MODULES: &str = "virtio_mmio virtio_console virtio_net fuse \
    crc32c_generic overlay loop tun veth bridge br_netfilter nf_tables nft_compat nft_chain_nat nft_ct nft_nat nft_masq nft_tproxy \
    nf_conntrack_netlink xt_MASQUERADE xt_addrtype xt_comment xt_conntrack xt_mark xt_multiport xt_nat xt_tcpudp";

/// A kernel in place of the distribution's.
pub struct KernelFiles {
    pub image: PathBuf,
    /// A folder with its modules, at any depth.
    pub modules: PathBuf,
}

/// Replaces what an earlier call put there, all at once. Gives the packages that it took.
pub fn install(data_dir: &Path, kernel: Kernel, own: Option<KernelFiles>) -> io::Result<Vec<String>> {
    let (folder, tiers) = (tools::folder(data_dir, kernel), data_dir.join("tiers"));
    let work = fs::create_dir_all(&tiers).and_then(|()| tempfile::tempdir_in(&tiers))?;
    let (new, mut taken) = (work.path().join("new"), Vec::new());
    fs::create_dir(&new)?;
    match (kernel, tools::find_program(&new, kernel)) {
        (Kernel::Microvm, None) => taken = unpack(&lacking("qemu-system-x86")?, &new, &[])?,
        (Kernel::Gvisor, found) if found.as_ref().is_none_or(|(it, _)| tools::is_old_runsc(it)) => {
            taken = unpack(&["runsc".into()], &new, &[])?;
            if tools::is_old_runsc(&new.join("usr/bin/runsc"))
                && let Ok(newer) = backports(work.path()).and_then(|it| unpack(&["runsc".into()], &new, &it))
            {
                taken = newer;
            }
        }
        _ => {}
    }
    if kernel == Kernel::Microvm {
        let files = match own {
            Some(files) => files,
            None => {
                let (unpacked, packages) =
                    (work.path().join("kernel"), KERNEL_PACKAGES.iter().find_map(|it| kernel_packages(it).ok()));
                taken.extend(unpack(
                    &packages.ok_or_else(|| io::Error::other("apt knows of no kernel for virtual machines"))?,
                    &unpacked,
                    &[],
                )?);
                let image = files_below(&unpacked.join("boot"))?.into_iter().find(|it| name_of(it).starts_with(KERNEL));
                KernelFiles {
                    image: image.ok_or_else(|| io::Error::other("the package has no kernel"))?,
                    modules: unpacked,
                }
            }
        };
        fs::copy(&files.image, new.join(KERNEL)).context(format_args!("copy {}", files.image.display()))?;
        fs::set_permissions(new.join(KERNEL), Permissions::from_mode(0o444))?;
        copy_modules(&files.modules, &new.join(MODULES))?;
    }
    fs::set_permissions(&new, Permissions::from_mode(0o755))?;
    rustix::fs::syncfs(fs::File::open(&new)?)?;
    // Sandboxes that are running have the old files mounted.
    if folder.exists() {
        fs::rename(&folder, tempfile::Builder::new().prefix("old-").tempdir_in(&tiers)?.keep())?;
    }
    fs::rename(new, folder).map(|()| taken)
}

fn output(command: &mut Command) -> io::Result<Vec<u8>> {
    let name = command.get_program().display().to_string();
    let output = command.env("LC_ALL", "C").stdin(Stdio::null()).output().context(format_args!("run {name}"))?;
    let said = String::from_utf8_lossy(&output.stderr).trim().to_owned();
    output.status.success().then_some(output.stdout).ok_or_else(|| io::Error::other(format!("{name} failed: {said}")))
}

fn words_after(prefix: &str, command: &mut Command) -> io::Result<Vec<String>> {
    let text = String::from_utf8_lossy(&output(command)?).into_owned();
    Ok(text.lines().filter_map(|line| line.trim().strip_prefix(prefix)?.split(' ').next()).map(String::from).collect())
}

/// A package, and those that it needs and the host lacks.
fn lacking(package: &str) -> io::Result<Vec<String>> {
    words_after("Inst ", Command::new("apt-get").args(["install", "--simulate", "--no-install-recommends", package]))
}

/// Those that have the kernel which this one stands for, and its modules.
fn kernel_packages(package: &str) -> io::Result<Vec<String>> {
    let needs = |package: &str| words_after("Depends: ", Command::new("apt-cache").args(["depends", package]));
    let image = needs(package)?.into_iter().find(|it| it.starts_with("linux-image-")).ok_or(io::ErrorKind::NotFound)?;
    Ok(needs(&image)?
        .into_iter()
        .filter(|it| it.starts_with("linux-modules-") || it.starts_with("linux-binary-"))
        .chain([image])
        .collect())
}

/// Gives the options by which apt sees only the backports of the host's Debian mirror, with lists of its own in `work`.
fn backports(work: &Path) -> io::Result<Vec<String>> {
    let mut targets = Command::new("apt-get");
    let found = output(targets.args([
        "indextargets",
        "--format",
        "deb $(REPO_URI) $(CODENAME)-backports main",
        "Label: Debian",
    ]))?;
    let found = String::from_utf8_lossy(&found)
        .lines()
        .min_by_key(|line| line.len())
        .map(String::from)
        .ok_or(io::ErrorKind::NotFound)?;
    fs::write(work.join("sources.list"), found).and(fs::create_dir_all(work.join("lists/partial")))?;
    let places =
        [("Etc::SourceList", "sources.list"), ("Etc::SourceParts", "none"), ("State::Lists", "lists"), ("Cache", "")];
    let options = places.map(|(key, name)| format!("-oDir::{key}={}", work.join(name).display()));
    output(Command::new("apt-get").args(&options).arg("update")).map(|_| options.into())
}

fn unpack(packages: &[String], into: &Path, options: &[String]) -> io::Result<Vec<String>> {
    let downloads = tempfile::tempdir_in(into.with_file_name("."))?;
    output(Command::new("apt-get").args(options).arg("download").args(packages).current_dir(&downloads))?;
    let extract =
        |file: PathBuf| output(Command::new("dpkg-deb").arg("--extract").args([&file, into])).map(|_| name_of(&file));
    files_below(downloads.path())?.into_iter().map(extract).collect()
}

fn name_of(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into()
}

fn files_below(folder: &Path) -> io::Result<BTreeSet<PathBuf>> {
    let mut found = BTreeSet::new();
    for entry in fs::read_dir(folder).context(format_args!("read {}", folder.display()))? {
        let entry = entry?;
        found.extend(if entry.file_type()?.is_dir() { files_below(&entry.path())? } else { [entry.path()].into() });
    }
    Ok(found)
}

/// Their names sort in the order in which they load.
fn copy_modules(from: &Path, to: &Path) -> io::Result<()> {
    let by_name = |path: PathBuf| Some((name_of(&path).split_once(".ko")?.0.replace('-', "_"), path));
    let (mut left, mut count) = (files_below(from)?.into_iter().filter_map(by_name).collect(), 0);
    fs::create_dir(to)?;
    WANTED_MODULES.split_whitespace().try_for_each(|name| copy_module(name, &mut left, to, &mut count))
}

fn copy_module(name: &str, left: &mut BTreeMap<String, PathBuf>, to: &Path, count: &mut u32) -> io::Result<()> {
    let Some(path) = left.remove(&name.replace('-', "_")) else { return Ok(()) };
    let module = match path.extension().and_then(|it| it.to_str()) {
        Some("xz") => output(Command::new("xz").arg("-dc").arg(&path)),
        Some("zst") => output(Command::new("zstd").arg("-dc").arg(&path)),
        Some("gz") => output(Command::new("gzip").arg("-dc").arg(&path)),
        _ => fs::read(&path),
    }?;
    let needed =
        module.split(|byte| *byte == 0).find_map(|text| std::str::from_utf8(text.strip_prefix(b"depends=")?).ok());
    needed.unwrap_or_default().split(',').try_for_each(|name| copy_module(name, left, to, count))?;
    *count += 1;
    fs::write(to.join(format!("{count:03}-{name}.ko")), module)
}
