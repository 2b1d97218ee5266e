//! What an image needs in order to be a sandbox.

use std::fs::{self, File, Permissions};
use std::io::{self, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{Owners, provide_folder};

const MAX_SEARCHED: u64 = 16 << 20;

#[derive(Serialize, Deserialize)]
pub enum Fitting {
    /// A real folder, whatever was there.
    MountPoint(PathBuf),
    /// Only if it is missing.
    Folder { path: PathBuf, mode: u32 },
    /// In place of whatever was there.
    File { path: PathBuf, text: String },
    /// Unless the file has it. Where there is no such file, one with `otherwise` before the text is made, if that is given.
    Append { path: PathBuf, text: String, otherwise: Option<String> },
}

pub fn apply(fittings: Vec<Fitting>, owners: Owners) -> io::Result<()> {
    let replace = |path: &Path, text: &str| {
        provide_folder(path.parent().unwrap_or(path), owners, (0, 0))?;
        super::unpack::remove(path).and_then(|()| fs::write(path, text)).and_then(|()| owners.give(path, 0, 0))
    };
    let apply = |fitting: &Fitting| match fitting {
        Fitting::MountPoint(path) if path.symlink_metadata().is_ok_and(|it| it.is_dir()) => Ok(()),
        Fitting::MountPoint(path) => {
            super::unpack::remove(path).and_then(|()| provide_folder(path, owners, (0, 0))).map(drop)
        }
        Fitting::Folder { path, .. } if path.exists() => Ok(()),
        Fitting::Folder { path, mode } => {
            provide_folder(path, owners, (0, 0)).and_then(|_| fs::set_permissions(path, Permissions::from_mode(*mode)))
        }
        Fitting::File { path, text } => replace(path, text),
        Fitting::Append { path, text, .. } if path.is_file() => {
            let mut old = Vec::new();
            File::open(path)?.take(MAX_SEARCHED).read_to_end(&mut old)?;
            match String::from_utf8_lossy(&old).contains(text) {
                true => Ok(()),
                false => write!(File::options().append(true).open(path)?, "\n{text}"),
            }
        }
        Fitting::Append { path, text, otherwise } => {
            otherwise.iter().try_for_each(|start| replace(path, &format!("{start}{text}")))
        }
    };
    fittings.iter().try_for_each(|fitting| {
        let (Fitting::MountPoint(path)
        | Fitting::Folder { path, .. }
        | Fitting::File { path, .. }
        | Fitting::Append { path, .. }) = fitting;
        apply(fitting).map_err(|error| io::Error::new(error.kind(), format!("cannot make {}: {error}", path.display())))
    })
}
