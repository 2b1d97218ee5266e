//! Real `git apply` must turn the old folder into the new one.
#![allow(clippy::unwrap_used)]

use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::Path;
use std::process::Command;

use stockade_changes::{Found, Goal, Stack, Task, write_patch};

const NAMES: [&[u8]; 6] = [b"a", b"b c", b"d/e", b"\"q\\\t\n", b"\xff\xfe", b"d/\xc3\xa9 "];

fn fill(folder: &Path, rng: &mut fastrand::Rng) {
    fs::create_dir_all(folder.join("d")).unwrap();
    for path in NAMES.map(|name| folder.join(OsStr::from_bytes(name))) {
        let pieces: &[&[u8]] = match rng.u8(..6) {
            0 => continue,
            1 => {
                symlink(rng.choice(["a", "d/e"]).unwrap(), path).unwrap();
                continue;
            }
            2 => &[b"\0", b"\xfe\x01", b"\n"],
            _ => &[b"one\n", b"two\n", b"two\n", b"\n", b"\r", b"\r\n", b"-- x", b"\xe9"],
        };
        let length = rng.choice([0, 1, 5, 60]).unwrap();
        fs::write(&path, (0..length).map(|_| *rng.choice(pieces).unwrap()).collect::<Vec<_>>().concat()).unwrap();
        fs::set_permissions(path, Permissions::from_mode(rng.choice([0o644, 0o755]).unwrap())).unwrap();
    }
}

fn look(path: &Path) -> Option<(u32, Vec<u8>)> {
    let mode = path.symlink_metadata().ok()?.permissions().mode() & 0o170100;
    Some((mode, fs::read_link(path).map_or_else(|_| fs::read(path).unwrap(), |it| it.as_os_str().as_bytes().into())))
}

#[test]
fn git_applies_the_patch_of_any_change() {
    let mut rng = fastrand::Rng::with_seed(1);
    for round in 0..150 {
        let scratch = tempfile::tempdir().unwrap();
        let [old, new, kept, patch] = ["old", "new", "kept", "patch"].map(|name| scratch.path().join(name));
        [&old, &new].into_iter().for_each(|folder| fill(folder, &mut rng));
        let stacks = vec![Stack { at: "/".into(), upper: Some(new.clone()), lower: vec![old.clone()] }];
        let task =
            Task { stacks, is_trusted: false, hidden: Vec::new(), most_bytes: 1 << 20, goal: Goal::Review("/".into()) };
        let offset: usize = task.perform(File::create(&kept).unwrap()).unwrap().parse().unwrap();
        let found: Found = serde_json::from_slice(&fs::read(&kept).unwrap()[offset..]).unwrap();
        write_patch(&mut File::create(&patch).unwrap(), &found.changes, &found.blobs, &File::open(kept).unwrap())
            .unwrap();

        let names = NAMES.map(OsStr::from_bytes);
        let expected = names.map(|name| look(&new.join(name)).or(look(&old.join(name))));
        let mut git = Command::new("git");
        let applied = git
            .args(["apply", "--allow-empty", "../patch"])
            .current_dir(&old)
            .env("GIT_CEILING_DIRECTORIES", scratch.path());
        let applied = applied.output().unwrap();
        assert!(applied.status.success(), "round {round}: {}", String::from_utf8_lossy(&applied.stderr));
        assert_eq!(names.map(|name| look(&old.join(name))), expected, "round {round}");
    }
}
