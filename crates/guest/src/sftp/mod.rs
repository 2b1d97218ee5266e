//! An SFTP server on standard input and output, so that an image needs none. It speaks version 3, as OpenSSH does.

mod packet;

use std::collections::HashMap;
use std::fs::{self, DirBuilder, File, Metadata, Permissions, ReadDir};
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::{AsFd, AsRawFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, FileExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use packet::{Attributes, Fields, Reply};
use rustix::fs::{AtFlags, CWD, PROC_SUPER_MAGIC, RenameFlags, Timespec, Timestamps};

use crate::user::Names;

const MAX_PACKET: usize = 512 * 1024;
const MAX_READ: u32 = 128 * 1024;
const MAX_HANDLES: usize = 512;
const NAMES_AT_ONCE: usize = 100;
const EXTENSIONS: [&str; 3] = ["posix-rename@openssh.com", "hardlink@openssh.com", "fsync@openssh.com"];

const INIT: u8 = 1;
const VERSION: u8 = 2;
const OPEN: u8 = 3;
const CLOSE: u8 = 4;
const READ: u8 = 5;
const WRITE: u8 = 6;
const LSTAT: u8 = 7;
const FSTAT: u8 = 8;
const SETSTAT: u8 = 9;
const FSETSTAT: u8 = 10;
const OPENDIR: u8 = 11;
const READDIR: u8 = 12;
const REMOVE: u8 = 13;
const MKDIR: u8 = 14;
const RMDIR: u8 = 15;
const REALPATH: u8 = 16;
const STAT: u8 = 17;
const RENAME: u8 = 18;
const READLINK: u8 = 19;
const SYMLINK: u8 = 20;
const STATUS: u8 = 101;
const HANDLE: u8 = 102;
const DATA: u8 = 103;
const NAME: u8 = 104;
const ATTRS: u8 = 105;
const EXTENDED: u8 = 200;

enum Opened {
    File(File),
    Folder(ReadDir),
}

#[derive(Default)]
struct Server {
    opened: HashMap<Vec<u8>, Opened>,
    count: u64,
}

/// Until the input ends.
pub fn serve() -> io::Result<()> {
    let (mut input, mut output) = (io::stdin().lock(), File::from(io::stdout().as_fd().try_clone_to_owned()?));
    let (mut server, mut request, mut length) = (Server::default(), Vec::new(), [0; 4]);
    while input.read_exact(&mut length).is_ok() {
        let length = Some(u32::from_be_bytes(length) as usize).filter(|it| *it <= MAX_PACKET);
        request.resize(length.ok_or(ErrorKind::InvalidData)?, 0);
        input.read_exact(&mut request)?;
        let mut fields = Fields(&request);
        let offer = |reply: Reply, name: &str| reply.bytes(name.as_bytes()).bytes(b"1");
        output.write_all(&match (fields.byte()?, fields.word()?) {
            (INIT, _) => EXTENSIONS.into_iter().fold(Reply::of(VERSION), offer).packet(3),
            (kind, number) => server.answer(kind, fields).unwrap_or_else(|error| failure(&error)).packet(number),
        })?;
    }
    Ok(())
}

impl Server {
    fn answer(&mut self, kind: u8, mut fields: Fields) -> io::Result<Reply> {
        let described = |metadata: Metadata| Reply::of(ATTRS).attributes(&metadata);
        let named = |path: PathBuf| {
            let path = path.as_os_str().as_bytes();
            Reply::of(NAME).word(1).bytes(path).bytes(path).word(0)
        };
        match kind {
            OPEN => return self.keep(Opened::File(open(fields.path()?, fields.word()?, &fields.attributes()?)?)),
            OPENDIR => return self.keep(Opened::Folder(fs::read_dir(fields.path()?)?)),
            READ => return read(self.file(&mut fields)?, fields.long()?, fields.word()?),
            READDIR => return self.list(fields.bytes()?),
            STAT => return fs::metadata(fields.path()?).map(described),
            LSTAT => return fs::symlink_metadata(fields.path()?).map(described),
            FSTAT => return self.file(&mut fields)?.metadata().map(described),
            READLINK => return fs::read_link(fields.path()?).map(named),
            REALPATH => return resolve(fields.path()?).map(named),
            CLOSE => self.opened.remove(fields.bytes()?).map(drop).ok_or_else(no_handle),
            WRITE => {
                let (file, offset) = (self.file(&mut fields)?, fields.long()?);
                file.write_all_at(fields.bytes()?, offset)
            }
            SETSTAT => set(fields.path()?, &fields.attributes()?),
            FSETSTAT => set_open(self.file(&mut fields)?, &fields.attributes()?),
            REMOVE => fs::remove_file(fields.path()?),
            RMDIR => fs::remove_dir(fields.path()?),
            MKDIR => {
                let path = fields.path()?;
                DirBuilder::new().mode(fields.attributes()?.mode.unwrap_or(0o777)).create(path)
            }
            RENAME => Ok(rustix::fs::renameat_with(CWD, fields.path()?, CWD, fields.path()?, RenameFlags::NOREPLACE)?),
            // OpenSSH sends the target first, against the draft, and other clients follow it.
            SYMLINK => std::os::unix::fs::symlink(fields.path()?, fields.path()?),
            EXTENDED => match fields.bytes()? {
                b"posix-rename@openssh.com" => fs::rename(fields.path()?, fields.path()?),
                b"hardlink@openssh.com" => fs::hard_link(fields.path()?, fields.path()?),
                b"fsync@openssh.com" => self.file(&mut fields)?.sync_all(),
                _ => Err(ErrorKind::Unsupported.into()),
            },
            _ => Err(ErrorKind::Unsupported.into()),
        }
        .map(|()| status(0, ""))
    }

    fn keep(&mut self, opened: Opened) -> io::Result<Reply> {
        if self.opened.len() >= MAX_HANDLES {
            return Err(io::Error::other(format!("{MAX_HANDLES} files are open, which is the limit")));
        }
        self.count += 1;
        self.opened.insert(self.count.to_be_bytes().into(), opened);
        Ok(Reply::of(HANDLE).bytes(&self.count.to_be_bytes()))
    }

    fn file(&self, fields: &mut Fields) -> io::Result<&File> {
        if let Some(Opened::File(file)) = self.opened.get(fields.bytes()?) { Ok(file) } else { Err(no_handle()) }
    }

    fn list(&mut self, handle: &[u8]) -> io::Result<Reply> {
        let Some(Opened::Folder(folder)) = self.opened.get_mut(handle) else { return Err(no_handle()) };
        let describe = |entry: fs::DirEntry| Some((entry.file_name(), entry.metadata().ok()?));
        let entries: Vec<_> = folder.map_while(Result::ok).filter_map(describe).take(NAMES_AT_ONCE).collect();
        if entries.is_empty() {
            return Err(ErrorKind::UnexpectedEof.into());
        }
        let names = Names::read();
        Ok(entries.iter().fold(Reply::of(NAME).word(entries.len() as u32), |reply, (name, metadata)| {
            let line = [long_form(metadata, &names).as_bytes(), name.as_bytes()].concat();
            reply.bytes(name.as_bytes()).bytes(&line).attributes(metadata)
        }))
    }
}

fn no_handle() -> io::Error {
    io::Error::other("there is no such handle")
}

fn status(code: u32, message: &str) -> Reply {
    Reply::of(STATUS).word(code).bytes(message.as_bytes()).bytes(b"")
}

fn failure(error: &io::Error) -> Reply {
    let code = match error.kind() {
        ErrorKind::UnexpectedEof => 1,
        ErrorKind::NotFound | ErrorKind::NotADirectory => 2,
        ErrorKind::PermissionDenied | ErrorKind::ReadOnlyFilesystem => 3,
        ErrorKind::InvalidData => 5,
        ErrorKind::Unsupported => 8,
        _ => 4,
    };
    status(code, &error.to_string())
}

fn open(path: &Path, flags: u32, attributes: &Attributes) -> io::Result<File> {
    let [reads, writes, appends, creates, truncates, is_new] = [1, 2, 4, 8, 16, 32].map(|bit| flags & bit != 0);
    let wanted =
        [(appends, libc::O_APPEND), (creates, libc::O_CREAT), (truncates, libc::O_TRUNC), (is_new, libc::O_EXCL)];
    let flags = wanted.into_iter().filter(|it| it.0).fold(libc::O_NONBLOCK | libc::O_NOCTTY, |all, it| all | it.1);
    let mode = attributes.mode.unwrap_or(0o666);
    let file = File::options().read(reads || !writes).write(writes).custom_flags(flags).mode(mode).open(path)?;
    let metadata = file.metadata()?;
    // This process is a copy of the agent, whose memory is not the caller's to read or write.
    let is_guarded = (writes || metadata.mode() & 0o004 == 0) && rustix::fs::fstatfs(&file)?.f_type == PROC_SUPER_MAGIC;
    match (is_guarded, metadata.is_file()) {
        (true, _) => Err(ErrorKind::PermissionDenied.into()),
        (false, true) => Ok(file),
        (false, false) => Err(io::Error::other("it is not a regular file")),
    }
}

fn read(file: &File, offset: u64, length: u32) -> io::Result<Reply> {
    let mut bytes = vec![0; length.min(MAX_READ) as usize];
    match file.read_at(&mut bytes, offset)? {
        0 if length > 0 => Err(ErrorKind::UnexpectedEof.into()),
        count => Ok(Reply::of(DATA).bytes(&bytes[..count])),
    }
}

/// Its last part need not exist.
fn resolve(path: &Path) -> io::Result<PathBuf> {
    fs::canonicalize(path)
        .or_else(|error| Ok(fs::canonicalize(path.with_file_name("."))?.join(path.file_name().ok_or(error)?)))
}

fn set_open(file: &File, attributes: &Attributes) -> io::Result<()> {
    attributes.size.map_or(Ok(()), |size| file.set_len(size))?;
    set(format!("/proc/self/fd/{}", file.as_raw_fd()).as_ref(), &Attributes { size: None, ..*attributes })
}

fn set(path: &Path, attributes: &Attributes) -> io::Result<()> {
    attributes.size.map_or(Ok(()), |size| open(path, 2, attributes)?.set_len(size))?;
    attributes.owner.map_or(Ok(()), |(uid, gid)| std::os::unix::fs::chown(path, Some(uid), Some(gid)))?;
    attributes.mode.map_or(Ok(()), |mode| fs::set_permissions(path, Permissions::from_mode(mode)))?;
    let Some(times) = attributes.times else { return Ok(()) };
    let time = |seconds: u32| Timespec { tv_sec: seconds.into(), tv_nsec: 0 };
    let times = Timestamps { last_access: time(times.0), last_modification: time(times.1) };
    Ok(rustix::fs::utimensat(CWD, path, &times, AtFlags::empty())?)
}

/// A line of `ls -l`, up to the name.
fn long_form(metadata: &Metadata, names: &Names) -> String {
    let (owner, group) = names.of(metadata.uid(), metadata.gid());
    let seconds = metadata.mtime() as libc::time_t;
    // SAFETY: `tm` holds only integers and a pointer that may be null, and `gmtime_r` writes to nothing else.
    let time = unsafe {
        let mut time: libc::tm = std::mem::zeroed();
        libc::gmtime_r(&seconds, &mut time);
        time
    };
    let month = "JanFebMarAprMayJunJulAugSepOctNovDec".get(3 * time.tm_mon as usize..).unwrap_or_default();
    let (mode, links, size) = (stockade_wire::files::mode_text(metadata.mode()), metadata.nlink(), metadata.len());
    format!(
        "{mode} {links:4} {owner:8} {group:8} {size:8} {month:.3} {:2} {:5} ",
        time.tm_mday,
        1900 + time.tm_year as i64
    )
}
