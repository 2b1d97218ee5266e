//! Unpacking an archive as a copied folder, as an exported sandbox's changes, and as an image's layer.
#![no_main]

mod jail;
#[allow(dead_code)]
#[path = "../../../crates/image/src/inside/unpack.rs"]
mod unpack;
#[allow(dead_code)]
#[path = "../../../crates/image/src/inside/users.rs"]
mod users;

use std::fs::{self, Metadata};
use std::io;
use std::os::unix::fs::{FileTypeExt, MetadataExt, symlink};
use std::path::{Component, Path, PathBuf};

use jail::{Jail, Root};
use libfuzzer_sys::fuzz_target;
use serde::{Deserialize, Serialize};
use stockade_archive::Target;
use stockade_fuzz::archive_from;
use users::Owners;

include!(concat!(env!("OUT_DIR"), "/inside.rs"));

const MOST: Usage = Usage { bytes: 16 * 4096, entries: 24 };
const TARGET: &str = "/t";
/// Outside the target, and protected.
const KEPT: &str = "/k";
const PLANTED: usize = 4;

thread_local!(static JAIL: Jail = Jail::start(check));

fuzz_target!(|script: &[u8]| JAIL.with(|jail| jail.run(archive_from(script))));

fn check(root: &Root, archive: &[u8]) {
    let kept = plant(root);
    let _ = Target { folder: TARGET.as_ref(), only: None, keeps_privileges: false }.unpack(archive);
    assert_eq!(describe(KEPT), kept, "an archive changed something outside its target");
    assert_eq!(fs::read_dir("/").unwrap().count(), 2, "an archive made something outside its target");
    for (path, entry) in walk(TARGET) {
        assert!(entry.is_dir() || entry.is_file() || entry.is_symlink(), "{path:?} is a special file");
        assert!(!entry.is_file() || entry.mode() & 0o6000 == 0, "{path:?} is setuid or setgid");
    }

    let kept = plant(root);
    let applied = unpack::changes(archive, Owners::Flat, MOST, &[KEPT.into()]);
    assert_eq!(describe(KEPT), kept, "an import changed a protected path");
    check_filesystem(applied);

    plant(root);
    check_filesystem(unpack::layer(archive, Owners::Flat, MOST));
}

fn plant(root: &Root) -> Vec<String> {
    root.clear();
    fs::create_dir(KEPT).and_then(|()| fs::write(format!("{KEPT}/f"), "kept")).unwrap();
    fs::create_dir(TARGET).and_then(|()| symlink(KEPT, format!("{TARGET}/l"))).unwrap();
    describe(KEPT)
}

fn check_filesystem(applied: io::Result<Usage>) {
    let entries = walk("/");
    if let Ok(used) = applied {
        assert!(used.entries <= MOST.entries && used.bytes <= MOST.bytes);
        assert!(entries.len() <= 1 + PLANTED + used.entries as usize, "an entry was not counted");
    }
    for (path, entry) in entries {
        assert!(!entry.file_type().is_char_device() && !entry.file_type().is_block_device(), "{path:?} is a device");
        let mut names = [0; 4096];
        let length = rustix::fs::llistxattr(&path, &mut names[..]).unwrap_or(0);
        let is_overlays = |name: &[u8]| name.starts_with(b"user.overlay.") || name.starts_with(b"trusted.");
        assert!(!names[..length].split(|byte| *byte == 0).any(is_overlays), "{path:?} could redirect an overlay");
    }
}

fn describe(folder: &str) -> Vec<String> {
    let line = |(path, it): (PathBuf, Metadata)| {
        let content = it.is_file().then(|| fs::read(&path).ok());
        format!("{:?}", (path, it.ino(), it.mode(), it.nlink(), it.mtime(), it.mtime_nsec(), content))
    };
    walk(folder).into_iter().map(line).collect()
}

/// The folder and all below it, but for paths that are too long to name. It follows no symlink.
fn walk(folder: &str) -> Vec<(PathBuf, Metadata)> {
    let (mut pending, mut found) = (vec![PathBuf::from(folder)], Vec::new());
    while let Some(path) = pending.pop() {
        let Ok(entry) = path.symlink_metadata() else { continue };
        if entry.is_dir() {
            pending.extend(fs::read_dir(&path).unwrap().map(|child| child.unwrap().path()));
        }
        found.push((path, entry));
    }
    found
}
