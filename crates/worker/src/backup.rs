//! A backup's archive: a [`bundle`] of plain files, each under its path, and of trees and disks.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::path::{Component, Path, PathBuf};

use serde::{Deserialize, Serialize};
use stockade_runtime::{Ids, Runtime, Visited, tree_stream};

use crate::bundle;
use crate::pipes::piped;

/// Starts the text of a task for [`perform`].
pub const ON_TREE: &str = "tree ";
const MANIFEST: &str = "backup.json";
const VERSION: u32 = 1;
/// Such a section has a [`Place`] as a line of JSON, and then a [`tree_stream`].
const TREE: &str = "tree";

#[derive(Serialize, Deserialize)]
struct Manifest {
    version: u32,
    stockade: String,
    created_at: jiff::Timestamp,
    /// How disks and layers are stored depends on this.
    ids: Ids,
}

/// Below the data directory.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Place {
    At(PathBuf),
    DiskOf(PathBuf),
    VolumeOf(PathBuf),
}

#[derive(Serialize, Deserialize)]
enum Task {
    Pack(PathBuf),
    Unpack(PathBuf),
}

/// Runs with the spawner's rights, since a sandbox's users own its files.
pub fn perform(task: &str, pipe: File) -> io::Result<String> {
    match serde_json::from_str(task)? {
        Task::Pack(name) => tree_stream::pack(&name, pipe),
        Task::Unpack(name) => tree_stream::unpack(&name, pipe),
    }
    .map(|()| String::new())
}

fn visit(runtime: &dyn Runtime, path: &Path, task: fn(PathBuf) -> Task, pipe: std::os::fd::OwnedFd) -> io::Result<()> {
    let (folder, name) = path.parent().zip(path.file_name()).ok_or(io::ErrorKind::InvalidInput)?;
    let task = ON_TREE.to_owned() + &serde_json::to_string(&task(name.into()))?;
    runtime.visit(Visited::Host(File::open(folder)?.into()), task, pipe).map(drop)
}

pub struct Writer<'a, W> {
    pub bundle: bundle::Writer<W>,
    runtime: &'a dyn Runtime,
}

impl<'a, W: Write> Writer<'a, W> {
    pub fn begin(runtime: &'a dyn Runtime, output: W) -> io::Result<Self> {
        let (stockade, ids) = (env!("CARGO_PKG_VERSION").into(), runtime.capabilities().ids);
        let manifest =
            serde_json::to_vec(&Manifest { version: VERSION, stockade, created_at: jiff::Timestamp::now(), ids })?;
        let mut bundle = bundle::Writer::new(output);
        bundle.section(MANIFEST, &manifest[..]).map(|()| Self { bundle, runtime })
    }

    /// Adds what is at `from`, to be restored to `place`.
    pub fn tree(&mut self, from: &Path, place: &Place) -> io::Result<()> {
        let (line, runtime) = (serde_json::to_string(place)? + "\n", self.runtime);
        let pack = |pipe: io::PipeWriter| visit(runtime, from, Task::Pack, pipe.into());
        let (packed, sent) =
            piped(pack, |pipe| self.bundle.section(TREE, line.as_bytes().chain(pipe))).map_err(io::Error::other)?;
        sent.and(packed)
    }
}

/// Gives each plain file to `keep`, with its path. Nothing is known to be whole before this has returned.
pub fn unpack(
    runtime: &dyn Runtime,
    data_dir: &Path,
    archive: impl Read + Send,
    mut keep: impl FnMut(PathBuf, &mut dyn Read) -> io::Result<()>,
) -> io::Result<()> {
    let mut bundle = bundle::Reader::new(archive);
    if bundle.next_section()?.as_deref() != Some(MANIFEST) {
        return Err(io::Error::other("it is not an archive that `stockade backup` wrote"));
    }
    check(&serde_json::from_reader(bundle.by_ref().take(1 << 16))?, runtime.capabilities().ids)?;
    while let Some(section) = bundle.next_section()? {
        if section != TREE {
            keep(within(data_dir, section.as_ref())?, &mut bundle)?;
            continue;
        }
        let (mut content, mut line) = (BufReader::new(&mut bundle), String::new());
        content.by_ref().take(1 << 16).read_line(&mut line)?;
        let disk = |dir: PathBuf, is_volume| {
            runtime.disk_path(within(data_dir, &dir.join("disk"))?.parent().unwrap_or(data_dir), is_volume)
        };
        let to = match serde_json::from_str(&line)? {
            Place::At(path) => within(data_dir, &path)?,
            Place::DiskOf(dir) => disk(dir, false)?,
            Place::VolumeOf(dir) => disk(dir, true)?,
        };
        let make = |pipe: io::PipeReader| visit(runtime, &to, Task::Unpack, pipe.into());
        match piped(|mut pipe| io::copy(&mut content, &mut pipe), make).map_err(io::Error::other)? {
            (Err(error), _) if error.kind() != io::ErrorKind::BrokenPipe => return Err(error),
            (_, made) => made?,
        }
        rustix::fs::fsync(File::open(to.parent().unwrap_or(&to))?)?;
        if to.symlink_metadata()?.is_file() {
            File::open(&to)?.sync_all()?;
        }
    }
    Ok(())
}

fn check(manifest: &serde_json::Value, ids: Ids) -> io::Result<()> {
    if manifest["version"] != VERSION {
        return Err(io::Error::other("it has a newer format, so upgrade Stockade"));
    }
    let who = |ids| match ids {
        Ids::OwnRange => "root",
        Ids::Subordinate => "a user with a uid range",
        Ids::One => "a user without a uid range",
    };
    match Manifest::deserialize(manifest)?.ids {
        theirs if theirs == ids => Ok(()),
        theirs => Err(io::Error::other(format!("its server ran as {}, and this is {}", who(theirs), who(ids)))),
    }
}

/// Makes the folders that lead to it, none of which may be a symlink.
fn within(data_dir: &Path, path: &Path) -> io::Result<PathBuf> {
    let mut whole = data_dir.to_owned();
    for part in path.components() {
        let is_folder = || whole.symlink_metadata().is_ok_and(|it| it.is_dir());
        match part {
            Component::Normal(name) if is_folder() || fs::create_dir(&whole).is_ok() => whole.push(name),
            _ => return Err(io::Error::other(format!("there is no place for {:.200}", path.to_string_lossy()))),
        }
    }
    Ok(whole)
}
