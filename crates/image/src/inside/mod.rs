//! Work on an image's filesystem, by a process whose root that is. So every path and symlink stays inside it.

mod fittings;
mod place;
mod select;
mod unpack;
mod users;

use std::fs::File;
use std::io;
use std::path::{Component, Path, PathBuf};

pub use fittings::Fitting;
pub use place::Place;
pub use select::{fingerprint, one_file};
use serde::{Deserialize, Serialize};
pub use users::Owners;

#[derive(Serialize, Deserialize)]
pub enum Task {
    /// Applies the layer's archive on the pipe. Replies with [`Usage`].
    Unpack { owners: Owners, most: Usage },
    /// The same for the changes of an exported sandbox, where a character device removes its path and any name is plain.
    Restore { owners: Owners, most: Usage, protected: Vec<PathBuf> },
    /// Applies the JSON list of [`Fitting`]s on the pipe. Replies with the uid and gid of `user`, if it has any.
    Fit { owners: Owners, user: String },
    /// Writes what a `COPY` names to the pipe, as a selection. With `unpacks`, archives are marked as such.
    Select { owners: Owners, sources: Vec<String>, unpacks: bool },
    /// Applies the selection on the pipe. Replies with [`Usage`].
    Place { owners: Owners, most: Usage, place: Place },
    /// Replies with the paths that these lead to.
    Resolve(Vec<PathBuf>),
    /// Its root is a sandbox's writable layer. Writes that to the pipe, as a layer's archive.
    Harvest { owners: Owners, left_out: Vec<PathBuf> },
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Usage {
    pub bytes: u64,
    pub entries: u64,
}

/// `task` and the reply are JSON.
pub fn perform(task: &str, pipe: File) -> io::Result<String> {
    Ok(match serde_json::from_str(task)? {
        Task::Unpack { owners, most } => serde_json::to_string(&unpack::layer(pipe, owners, most)?)?,
        Task::Restore { owners, most, protected } => {
            serde_json::to_string(&unpack::changes(pipe, owners, most, &protected)?)?
        }
        Task::Place { owners, most, place } => serde_json::to_string(&place.apply(pipe, owners, most)?)?,
        Task::Select { owners, sources, unpacks } => {
            serde_json::to_string(&select::write(&sources, unpacks, owners, pipe)?)?
        }
        Task::Resolve(paths) => {
            serde_json::to_string(&paths.iter().flat_map(|it| it.canonicalize()).collect::<Vec<_>>())?
        }
        Task::Harvest { owners, left_out } => {
            let written = stockade_archive::Source::new("/".as_ref(), "".as_ref())?;
            serde_json::to_string(&written.with_ids(owners.as_seen()).into_layer(left_out).pack(pipe)?)?
        }
        Task::Fit { owners, user } => {
            fittings::apply(serde_json::from_reader(io::BufReader::new(pipe))?, owners)?;
            serde_json::to_string(&users::find(&user))?
        }
    })
}

/// From the root, with `.` and `..` resolved by their spelling alone.
pub(crate) fn absolute(name: &Path) -> PathBuf {
    let mut path = PathBuf::from("/");
    for part in name.components() {
        match part {
            Component::Normal(part) => path.push(part),
            Component::ParentDir => drop(path.pop()),
            _ => {}
        }
    }
    path
}

/// Makes a folder and those above it, also where a symlink leads to one that is missing. Gives how many it made.
fn provide_folder(path: &Path, owners: Owners, (uid, gid): (u64, u64)) -> io::Result<u64> {
    let (mut pending, mut made) = (vec![path.to_owned()], 0);
    for _ in 0..4096 {
        let Some(path) = pending.last() else { return Ok(made) };
        match (std::fs::metadata(path), path.parent()) {
            (Ok(found), _) if found.is_dir() => drop(pending.pop()),
            (Err(error), Some(parent)) if error.kind() == io::ErrorKind::NotFound => match std::fs::read_link(path) {
                Ok(target) => pending.push(parent.join(target)),
                Err(_) if parent.is_dir() => {
                    made += std::fs::create_dir(path).and_then(|()| owners.give(path, uid, gid)).map(|()| 1)?
                }
                Err(_) => pending.push(parent.into()),
            },
            (found, _) => return Err(found.err().unwrap_or(io::ErrorKind::NotADirectory.into())),
        }
    }
    Err(io::Error::other("its folders nest too deeply"))
}
