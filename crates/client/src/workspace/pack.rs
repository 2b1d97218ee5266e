//! Writes the difference between two listings as a tar archive.

use std::fs::{self, File};
use std::io::{self, BufWriter, Read, Write};
use std::os::unix::fs::{MetadataExt, OpenOptionsExt};
use std::path::Path;

use rustix::fs::OFlags;
use stockade_archive::put_removal;
use tar::{Builder, EntryType, Header};

use super::git_config;
use super::scan::Listing;
use crate::bridge::Writer;

/// After a failure the stream ends with an error, ahead of any trailer, so a partial archive is never taken as whole.
pub fn pack(root: &Path, before: &Listing, now: &Listing, writer: Writer) -> io::Result<()> {
    let mut archive = Builder::new(BufWriter::with_capacity(1 << 18, writer.clone()));
    let packed = add_changes(&mut archive, root, before, now);
    if packed.is_err() {
        writer.fail();
    }
    packed.and_then(|()| archive.into_inner()?.flush())
}

fn add_changes(archive: &mut Builder<impl Write>, root: &Path, before: &Listing, now: &Listing) -> io::Result<()> {
    // Removing a folder takes its content along.
    let is_in_kept_folder = |name: &Path| {
        name.parent()
            .filter(|parent| parent.file_name().is_some())
            .is_none_or(|it| now.get(it.as_os_str()).is_some_and(|it| it.is_folder))
    };
    for name in
        before.keys().filter(|name| !now.contains_key(*name)).map(Path::new).filter(|name| is_in_kept_folder(name))
    {
        put_removal(archive.get_mut(), name)?;
    }
    for (name, _) in
        now.iter().filter(|(name, stamp)| !before.get(*name).is_some_and(|old| stamp.is_unchanged_since(old)))
    {
        add(archive, root, name.as_ref())
            .map_err(|error| io::Error::new(error.kind(), format!("{}: {error}", name.display())))?;
    }
    Ok(())
}

fn header(kind: EntryType, size: u64) -> Header {
    let mut header = Header::new_gnu();
    header.set_entry_type(kind);
    header.set_size(size);
    header.set_mode(0);
    header.set_uid(0);
    header.set_gid(0);
    header
}

fn add(archive: &mut Builder<impl Write>, root: &Path, name: &Path) -> io::Result<()> {
    let path = root.join(name);
    let entry = match fs::symlink_metadata(&path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return put_removal(archive.get_mut(), name),
        entry => entry?,
    };
    let describe = |kind, size| {
        let mut header = header(kind, size);
        header.set_mode(entry.mode() & 0o777);
        header.set_mtime(entry.mtime().max(0).unsigned_abs());
        header
    };
    if entry.is_dir() {
        return archive.append_data(&mut describe(EntryType::Directory, 0), name, io::empty());
    }
    if entry.is_symlink() {
        let (mut header, target) = (describe(EntryType::Symlink, 0), fs::read_link(&path)?);
        // The library would tidy a short target, and a link's text must stay as it is.
        return match header.set_link_name_literal(target.as_os_str().as_encoded_bytes()) {
            Ok(()) => archive.append_data(&mut header, name, io::empty()),
            Err(_) => archive.append_link(&mut header, name, target),
        };
    }
    let mut file =
        File::options().read(true).custom_flags((OFlags::NOFOLLOW | OFlags::NONBLOCK).bits() as i32).open(&path)?;
    if git_config::is_config(name) {
        let mut text = Vec::new();
        file.read_to_end(&mut text)?;
        let text = git_config::without_credentials(&String::from_utf8_lossy(&text));
        return archive.append_data(&mut describe(EntryType::Regular, text.len() as u64), name, text.as_bytes());
    }
    let size = file.metadata()?.len();
    let mut content = file.take(size);
    archive.append_data(&mut describe(EntryType::Regular, size), name, &mut content)?;
    if content.limit() == 0 { Ok(()) } else { Err(io::Error::other("it shrank while it was being read")) }
}
