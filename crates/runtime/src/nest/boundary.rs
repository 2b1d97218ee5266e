//! The versions of what stands between a sandbox and its host.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::process::Command;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use stockade_wire::nest::KERNEL;

use super::{Kernel, Tools};

/// By [`Tools::version`], since asking a program takes a while.
static KNOWN: Mutex<BTreeMap<String, Boundary>> = Mutex::new(BTreeMap::new());

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Boundary {
    pub is_emulated: bool,
    /// Of `kernel`, which is the host's, and of `runsc`, or of `qemu` and `guest_kernel`.
    pub versions: BTreeMap<String, String>,
}

impl Boundary {
    pub fn of_host() -> Self {
        let release = rustix::system::uname().release().to_string_lossy().into();
        Self { is_emulated: false, versions: [("kernel".into(), release)].into() }
    }

    pub(crate) fn of(tools: &Tools) -> Self {
        let find = || {
            let (mut versions, program) = (Self::of_host().versions, program_version(tools));
            let own = match tools.kernel {
                Kernel::Gvisor => vec![("runsc", program)],
                Kernel::Microvm => vec![("qemu", program), ("guest_kernel", release_of(&tools.folder.join(KERNEL)))],
            };
            versions.extend(own.into_iter().map(|(name, it)| (name.into(), it.unwrap_or("unknown".into()))));
            Self { is_emulated: tools.is_emulated, versions }
        };
        KNOWN.lock().entry(tools.version.clone()).or_insert_with(find).clone()
    }

    /// All but the host's.
    pub(super) fn describe(&self) -> String {
        let own = self.versions.iter().rev().filter(|(name, _)| *name != "kernel");
        own.map(|(name, version)| format!("{} {version}", name.replace('_', " "))).collect::<Vec<_>>().join(", ")
    }
}

fn program_version(tools: &Tools) -> Option<String> {
    let libraries = std::env::join_paths(["usr/lib", "lib"].map(|it| tools.folder.join(it).join("x86_64-linux-gnu")));
    let mut program = Command::new(&tools.on_host);
    let said = program.arg("--version").env_clear().env("LD_LIBRARY_PATH", libraries.ok()?).output().ok()?.stdout;
    Some(String::from_utf8_lossy(&said).lines().next()?.split_once(" version ")?.1.trim().into())
}

/// The header of a bzImage says where its version is.
fn release_of(image: &Path) -> Option<String> {
    let (image, mut place, mut text) = (File::open(image).ok()?, [0; 2], [0; 128]);
    image.read_exact_at(&mut place, 0x20e).ok()?;
    image.read_exact_at(&mut text, 0x200 + u64::from(u16::from_le_bytes(place))).ok()?;
    let release = std::str::from_utf8(text.split(|byte| !byte.is_ascii_graphic()).next()?).ok()?;
    release.starts_with(|it: char| it.is_ascii_digit()).then(|| release.into())
}
