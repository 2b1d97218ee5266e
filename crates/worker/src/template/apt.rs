//! What apt and dpkg need in a `host` sandbox. The host's `apt.conf` and `auth.conf` may hold secrets, and stay out.

use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use sha2::{Digest, Sha256};

use super::tree::Tree;

const FOLDERS: &[&str] = &[
    "etc/apt/apt.conf.d",
    "etc/apt/keyrings",
    "etc/apt/preferences.d",
    "etc/apt/sources.list.d",
    "etc/apt/trusted.gpg.d",
    "var/cache/apt/archives/partial",
    "var/cache/debconf",
    "var/lib/apt/lists/partial",
    "var/lib/dpkg/alternatives",
    "var/lib/dpkg/info",
    "var/lib/dpkg/triggers",
    "var/lib/dpkg/updates",
    "var/log/apt",
];

const COPIED: &[&str] = &[
    "etc/apt/keyrings",
    "etc/apt/preferences",
    "etc/apt/preferences.d",
    "etc/apt/trusted.gpg",
    "etc/apt/trusted.gpg.d",
    "etc/ca-certificates.conf",
    "etc/dpkg/origins",
];

const GENERATED: &[(&str, &str)] = &[
    // On a terminal of apt's making, dpkg would fill captured output with progress counts.
    ("etc/apt/apt.conf.d/10stockade", "Acquire::Languages \"none\";\nDpkg::Use-Pty \"false\";\n"),
    // The installed packages' settings are not in the sandbox, and an upgrade should bring them without asking.
    ("etc/dpkg/dpkg.cfg.d/stockade", "force-confmiss\nforce-confdef\nforce-confold\nforce-unsafe-io\n"),
    (
        "etc/debconf.conf",
        "Config: answers\nTemplates: templates\n\n\
         Name: answers\nDriver: File\nMode: 644\nFilename: /var/cache/debconf/config.dat\n\n\
         Name: templates\nDriver: File\nMode: 644\nFilename: /var/cache/debconf/templates.dat\n",
    ),
];

const DATABASE: &str = "var/lib/dpkg";
/// Not `statoverride`: dpkg stops at an owner in it that the sandbox does not have.
const DATABASE_PARTS: [&str; 4] = ["status", "arch", "diversions", "alternatives"];
/// Of each package's files in `info`. Checksums are half of the folder, and installing does not read them.
const INFO_KINDS: [&str; 9] =
    ["list", "conffiles", "preinst", "postinst", "prerm", "postrm", "triggers", "shlibs", "templates"];
/// The other triggers rebuild caches, such as the manual's index, from settings that the sandbox does not have.
const LOOSE_FILES: [&str; 3] = ["info/format", "triggers/ldconfig", "triggers/Unincorp"];

/// For every sandbox on a host with dpkg, so that a source list of the user's own works.
pub fn fill_folders(tree: &mut Tree, root: &Path) {
    if Path::new("/").join(DATABASE).is_dir() {
        FOLDERS.iter().for_each(|name| tree.folder(root.join(name), 0o755));
        tree.file(root.join(DATABASE).join("status"), 0o644, Vec::new());
        GENERATED.iter().for_each(|(name, text)| tree.file(root.join(name), 0o644, text.as_bytes().into()));
    }
}

/// The host's public keys and pins.
pub fn fill_settings(tree: &mut Tree, root: &Path) {
    COPIED.iter().for_each(|name| tree.copy(&Path::new("/").join(name), &root.join(name)));
}

/// The folder for dpkg's database as it is now. It takes megabytes, so its name comes from times rather than content.
pub fn database_dir(parent: &Path) -> PathBuf {
    let stamp = |name| fs::metadata(Path::new("/").join(DATABASE).join(name)).ok();
    let stamps = DATABASE_PARTS.map(|name| stamp(name).map(|it| (it.ino(), it.len(), it.mtime(), it.mtime_nsec())));
    let digest = Sha256::digest(format!("{stamps:?} {DATABASE_PARTS:?} {INFO_KINDS:?} {LOOSE_FILES:?}"));
    parent.join(format!("dpkg-{}", hex::encode(&digest[..8])))
}

/// Writes a layer `root` with the host's installed packages into `dir`.
pub fn store_database(dir: &Path) -> io::Result<()> {
    let (from, to, mut tree) = (Path::new("/").join(DATABASE), Path::new("root").join(DATABASE), Tree::default());
    tree.folder(&to, 0o755);
    let info = fs::read_dir(from.join("info")).into_iter().flatten().flatten();
    let info = info.map(|entry| Path::new("info").join(entry.file_name()));
    let info = info.filter(|name| name.extension().is_some_and(|kind| INFO_KINDS.iter().any(|it| kind == *it)));
    for name in DATABASE_PARTS.into_iter().chain(LOOSE_FILES).map(PathBuf::from).chain(info) {
        tree.copy(&from.join(&name), &to.join(&name));
    }
    tree.store_as(dir, None)
}
