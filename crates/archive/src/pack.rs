//! Packs what is at a path.

use std::ffi::{OsStr, OsString};
use std::fs::{self, Metadata};
use std::io::{self, BufWriter, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};

use rustix::fs::{Access, access};
use tar::EntryType;

use crate::write::{BLOCK, Ids, Packer, put_mark};
use crate::{CHUNK, TRAILER, at};

/// A folder, whose archive has `.` and what is in it; or a file or symlink, whose archive has that one entry.
/// Sockets, FIFOs and devices in a folder are left out.
pub struct Source {
    path: PathBuf,
    top: PathBuf,
    /// Gives an entry's uid or gid from its file's. With it, extended attributes are kept too.
    ids: Option<fn(&Metadata, u32) -> u32>,
    is_layer: bool,
    left_out: Vec<PathBuf>,
}

impl Source {
    /// `name` is for the entry of a file or symlink.
    pub fn new(path: &Path, name: &OsStr) -> io::Result<Self> {
        let metadata = fs::symlink_metadata(path).map_err(at(path))?;
        if !is_packed(&metadata) {
            return Err(at(path)(io::Error::new(io::ErrorKind::Unsupported, "it is not a file, folder or symlink")));
        }
        Ok(Self {
            path: path.into(),
            top: if metadata.is_dir() { ".".into() } else { name.into() },
            ids: None,
            is_layer: false,
            left_out: Vec::new(),
        })
    }

    /// Keeps owners and extended attributes too. An ordinary user's own files become root's, as in a user namespace.
    pub fn as_root_filesystem(self) -> Self {
        self.with_ids(
            |file, id| if file.uid() != 0 && file.uid() == rustix::process::geteuid().as_raw() { 0 } else { id },
        )
    }

    pub fn with_ids(self, ids: fn(&Metadata, u32) -> u32) -> Self {
        Self { ids: Some(ids), ..self }
    }

    /// Its top entry, also a folder's, gets this name.
    pub fn named(self, top: PathBuf) -> Self {
        Self { top, ..self }
    }

    /// It is overlayfs's writable layer, whose marks become an OCI layer's. FIFOs are kept.
    pub fn into_layer(self, left_out: Vec<PathBuf>) -> Self {
        Self { is_layer: true, left_out, ..self }
    }

    /// About how long the archive will be. Fails if a part cannot be read, while there is still a way to say why.
    pub fn measure(&self) -> io::Result<u64> {
        let mut total = 2 * BLOCK;
        self.walk(|path, _, metadata| {
            total += BLOCK;
            if metadata.is_file() {
                total = total.saturating_add(metadata.len().next_multiple_of(BLOCK));
                access(path, Access::READ_OK)?;
            }
            Ok(())
        })?;
        Ok(total)
    }

    /// After a failure the archive has no trailer, so it is never taken as whole.
    pub fn pack(&self, output: impl Write) -> io::Result<()> {
        let mut output = BufWriter::with_capacity(CHUNK, output);
        self.pack_entries(&mut output).and_then(|()| output.write_all(&TRAILER)).and_then(|()| output.flush())
    }

    /// Without the [`TRAILER`].
    pub fn pack_entries(&self, mut output: impl Write) -> io::Result<()> {
        let of_ids = self.ids.map(|id| move |file: &Metadata| (id(file, file.uid()), id(file, file.gid())));
        let mut packer = Packer::new(of_ids.as_ref().map(|it| it as Ids));
        self.walk(|path, name, metadata| {
            if self.is_layer && name.file_name().is_some_and(|it| it.as_bytes().starts_with(b".wh.")) {
                return Err(io::Error::other("no name in an image can start with `.wh.`"));
            } else if metadata.file_type().is_char_device() {
                let mut hidden = OsString::from(".wh.");
                hidden.extend(name.file_name());
                return put_mark(&mut output, EntryType::Regular, &name.with_file_name(hidden));
            }
            packer.put(&mut output, path, name, metadata)?;
            match metadata.is_dir() && self.is_layer && is_opaque(path) {
                true => put_mark(&mut output, EntryType::Regular, &name.join(".wh..wh..opq")),
                false => Ok(()),
            }
        })
    }

    /// Each folder comes before its content, in order of name. What vanishes meanwhile is left out.
    fn walk(&self, mut visit: impl FnMut(&Path, &Path, &Metadata) -> io::Result<()>) -> io::Result<()> {
        let mut pending = vec![(self.path.clone(), self.top.clone())];
        while let Some((path, name)) = pending.pop() {
            if self.left_out.contains(&path) {
                continue;
            }
            let mut step = || {
                let metadata = fs::symlink_metadata(&path)?;
                if metadata.is_dir() {
                    let children = fs::read_dir(&path)?.map(|child| Ok(child?.file_name()));
                    let mut children = children.collect::<io::Result<Vec<_>>>()?;
                    children.sort_unstable();
                    pending.extend(children.iter().rev().map(|child| (path.join(child), name.join(child))));
                }
                let kind = metadata.file_type();
                let is_of_layer = self.is_layer && (kind.is_fifo() || kind.is_char_device() && metadata.rdev() == 0);
                if is_of_layer || is_packed(&metadata) { visit(&path, &name, &metadata) } else { Ok(()) }
            };
            match step() {
                Err(error) if error.kind() == io::ErrorKind::NotFound && path != self.path => {}
                result => result.map_err(at(&path))?,
            }
        }
        Ok(())
    }
}

fn is_opaque(folder: &Path) -> bool {
    ["trusted.overlay.opaque", "user.overlay.opaque"].into_iter().any(|attribute| {
        let mut value = [0];
        rustix::fs::lgetxattr(folder, attribute, &mut value[..]).is_ok() && value == *b"y"
    })
}

fn is_packed(metadata: &Metadata) -> bool {
    metadata.is_dir() || metadata.is_file() || metadata.is_symlink()
}
