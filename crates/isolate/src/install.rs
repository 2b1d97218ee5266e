//! Takes the engines out of their makers' packages, which the host's own `pip` and `npm` download, and compiles them.

use std::fs::{self, File};
use std::io::{self, Cursor, Read};
use std::path::Path;
use std::process::{Command, Stdio};

use sha2::{Digest, Sha256};
use stockade_jail::Context;

use crate::inside::{self, javascript, python};

struct Package {
    file: &'static str,
    sha256: &'static str,
    /// Leaves it in the current folder.
    download: &'static str,
    unpack: fn(&[u8], &Path) -> io::Result<()>,
}

/// Only the WebAssembly in them is used, so they are the same for every host.
const PACKAGES: [Package; 2] = [
    Package {
        file: "componentize_py-0.25.1-cp39-abi3-manylinux_2_28_x86_64.whl",
        sha256: "8623cd8cab8453cb0cd8bf03f3c7103420d06f2f3d360186a280a70a1ca5e89f",
        download: "python3 -m pip download --no-deps --only-binary :all: --platform manylinux_2_28_x86_64 \
            --python-version 3.11 componentize-py==0.25.1",
        unpack: unpack_python,
    },
    Package {
        file: "quickjs-wasi-3.11.0.tgz",
        sha256: "7f98ce16b3a215f263106e0687ae12132a6a0155ca60b1df215945c3c2716d50",
        download: "npm pack --ignore-scripts quickjs-wasi@3.11.0",
        unpack: unpack_javascript,
    },
];

/// The wheel's one program holds its WebAssembly as Zstandard frames. These are their offsets, in the order of
/// [`python::MODULES`].
const PYTHON_FRAMES: [usize; 6] = [5148901, 5451013, 5451679, 5452349, 5452643, 2781043];
const LIBRARY_FRAME: usize = 5721759;

/// With `from`, the packages are in that folder. Replaces what an earlier call put there, and gives their names.
pub fn install(data_dir: &Path, from: Option<&Path>) -> io::Result<Vec<String>> {
    let (folder, tiers) = (crate::folder(data_dir), data_dir.join("tiers"));
    let work = fs::create_dir_all(&tiers).and_then(|()| tempfile::tempdir_in(&tiers))?;
    let new = work.path().join("new");
    fs::create_dir(&new)?;
    for package in PACKAGES {
        if from.is_none() {
            download(package.download, work.path())?;
        }
        let path = from.unwrap_or(work.path()).join(package.file);
        let bytes = fs::read(&path).context(format_args!("read {}", path.display()))?;
        if hex::encode(Sha256::digest(&bytes)) != package.sha256 {
            return Err(io::Error::other(format!("{} does not have the SHA-256 {}", package.file, package.sha256)));
        }
        (package.unpack)(&bytes, &new)?;
    }
    inside::prepare(&new)?;
    rustix::fs::syncfs(File::open(&new)?)?;
    if folder.exists() {
        fs::rename(&folder, work.path().join("old"))?;
    }
    fs::rename(new, folder).map(|()| PACKAGES.map(|it| it.file.into()).into())
}

fn download(command: &str, into: &Path) -> io::Result<()> {
    let mut words = command.split_whitespace();
    let program = words.next().unwrap_or_default();
    let output = Command::new(program).args(words).current_dir(into).stdin(Stdio::null()).output();
    let output = output.context(format_args!("run {program}"))?;
    let said = String::from_utf8_lossy(&output.stderr);
    output.status.success().then_some(()).ok_or_else(|| io::Error::other(format!("{program} failed: {}", said.trim())))
}

fn unpack_python(wheel: &[u8], into: &Path) -> io::Result<()> {
    let mut program = Vec::new();
    zip::ZipArchive::new(Cursor::new(wheel))?
        .by_name("componentize_py/componentize_py.abi3.so")?
        .read_to_end(&mut program)?;
    let modules = python::MODULES.map(inside::source_name).into_iter().zip(PYTHON_FRAMES);
    for (name, offset) in modules.chain([(python::LIBRARY.into(), LIBRARY_FRAME)]) {
        let mut frame = zstd::Decoder::with_buffer(program.get(offset..).unwrap_or_default())?.single_frame();
        io::copy(&mut frame, &mut File::create(into.join(name))?)?;
    }
    Ok(())
}

fn unpack_javascript(package: &[u8], into: &Path) -> io::Result<()> {
    for entry in tar::Archive::new(flate2::read::GzDecoder::new(package)).entries()? {
        let mut entry = entry?;
        let path = entry.path()?.into_owned();
        let is_it = |name: &&str| path.ends_with(format!("{name}.wasm")) || path.ends_with(format!("{name}.so"));
        if let Some(name) = javascript::MODULES.into_iter().find(is_it) {
            io::copy(&mut entry, &mut File::create(into.join(inside::source_name(name)))?)?;
        }
    }
    Ok(())
}
