//! Folders as overlayfs would show them.

use std::collections::BTreeSet;
use std::ffi::{OsStr, OsString};
use std::fs::{self, File, Metadata};
use std::io::{self, Read};
use std::os::fd::AsRawFd;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Component, Path, PathBuf};
use std::rc::Rc;

use rustix::fs::{Mode, OFlags, ResolveFlags, openat2};
use rustix::io::Errno;

use crate::Stack;

/// An entry of one layer. It stays the same whatever happens to its name.
pub struct Node {
    file: File,
    pub metadata: Metadata,
    /// Through its folder's descriptor, so it is good while the [`Folder`] is.
    pub path: PathBuf,
    pub is_upper: bool,
}

impl Node {
    fn top(path: &Path, is_upper: bool) -> io::Result<Self> {
        let file = File::open(path)?;
        Ok(Self { metadata: file.metadata()?, file, path: path.into(), is_upper })
    }

    /// What the host has mounted inside a layer is no part of it.
    fn child(&self, name: &OsStr) -> io::Result<Option<Self>> {
        let (flags, resolve) =
            (OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC, ResolveFlags::NO_XDEV | ResolveFlags::BENEATH);
        let file = match openat2(&self.file, name, flags, Mode::empty(), resolve) {
            Err(Errno::NOENT | Errno::XDEV) => return Ok(None),
            opened => File::from(opened?),
        };
        Ok(Some(Self { metadata: file.metadata()?, file, path: self.own_path().join(name), is_upper: self.is_upper }))
    }

    fn own_path(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.file.as_raw_fd()).into()
    }

    fn attribute(&self, name: &str) -> io::Result<Option<Vec<u8>>> {
        let mut value = [0; 4096];
        match rustix::fs::getxattr(self.own_path(), name, &mut value[..]) {
            Err(Errno::NODATA | Errno::NOTSUP | Errno::ACCESS) => Ok(None),
            length => Ok(Some(value[..length?].into())),
        }
    }

    fn is_whiteout(&self) -> bool {
        self.metadata.file_type().is_char_device() && self.metadata.rdev() == 0
    }

    pub fn identity(&self) -> (u64, u64) {
        (self.metadata.dev(), self.metadata.ino())
    }

    /// A file's content, or a symlink's target.
    pub fn open(&self) -> io::Result<Box<dyn Read>> {
        Ok(match self.metadata.file_type() {
            kind if kind.is_file() => Box::new(File::open(self.own_path())?),
            _ => Box::new(io::Cursor::new(rustix::fs::readlinkat(&self.file, "", Vec::new())?.into_bytes())),
        })
    }
}

#[derive(Clone)]
pub struct Folder {
    /// Topmost first.
    parts: Vec<Rc<Node>>,
    /// The tops of the lower layers, from where a renamed folder is found.
    roots: Rc<[Rc<Node>]>,
    is_trusted: bool,
}

impl Folder {
    /// Before and after.
    pub fn tops(stack: &Stack, is_trusted: bool) -> io::Result<(Option<Self>, Self)> {
        let roots: Rc<[_]> =
            stack.lower.iter().map(|path| Node::top(path, false).map(Rc::new)).collect::<io::Result<_>>()?;
        let lower = Self { parts: roots.to_vec(), roots, is_trusted };
        let Some(upper) = &stack.upper else { return Ok((None, lower)) };
        let mut merged = lower.clone();
        match Node::top(upper, true) {
            // Nothing has mounted this overlay yet.
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            upper => merged.parts.insert(0, upper?.into()),
        }
        Ok((Some(lower), merged))
    }

    pub fn has_upper(&self) -> bool {
        self.parts.first().is_some_and(|part| part.is_upper)
    }

    /// Whether only its upper layer can differ from `old`.
    pub fn is_over(&self, old: &Self) -> bool {
        self.parts.iter().filter(|it| !it.is_upper).map(|it| it.identity()).eq(old.parts.iter().map(|it| it.identity()))
    }

    /// Some of them may be whiteouts.
    pub fn add_names(&self, only_upper: bool, names: &mut BTreeSet<OsString>) -> io::Result<()> {
        for part in self.parts.iter().filter(|part| part.is_upper || !only_upper) {
            for entry in fs::read_dir(part.own_path())? {
                names.insert(entry?.file_name());
            }
        }
        Ok(())
    }

    pub fn find(&self, name: &OsStr) -> io::Result<Option<Node>> {
        let found = self.parts.iter().find_map(|part| part.child(name).transpose()).transpose()?;
        Ok(found.filter(|node| !node.is_whiteout()))
    }

    /// Nothing unless there is a folder of that name.
    pub fn enter(&self, name: &OsStr) -> io::Result<Option<Self>> {
        let (mut parts, mut name) = (Vec::new(), name.to_owned());
        for part in &self.parts {
            let Some(node) = part.child(&name)? else { continue };
            if !node.metadata.is_dir() {
                break;
            }
            let opaque =
                node.attribute(if self.is_trusted { "trusted.overlay.opaque" } else { "user.overlay.opaque" })?;
            let is_movable = self.is_trusted && node.is_upper;
            let redirect = is_movable.then(|| node.attribute("trusted.overlay.redirect")).transpose()?.flatten();
            parts.push(Rc::new(node));
            match redirect {
                _ if opaque.as_deref() == Some(b"y") => break,
                Some(path) if path.starts_with(b"/") => {
                    let roots = Self { parts: self.roots.to_vec(), ..self.clone() };
                    parts.extend(roots.descend(OsStr::from_bytes(&path).as_ref())?.into_iter().flat_map(|it| it.parts));
                    break;
                }
                Some(former) => name = OsString::from_vec(former),
                None => {}
            }
        }
        Ok((!parts.is_empty()).then(|| Self { parts, ..self.clone() }))
    }

    pub fn descend(&self, path: &Path) -> io::Result<Option<Self>> {
        let mut names =
            path.components().filter_map(|part| if let Component::Normal(name) = part { Some(name) } else { None });
        names.try_fold(Some(self.clone()), |folder, name| folder.map_or(Ok(None), |folder| folder.enter(name)))
    }

    /// Up to `most` bytes of the file at `path`, if there is one.
    pub fn read(&self, path: &str, most: u64) -> io::Result<Option<String>> {
        let (above, name) = path.rsplit_once('/').unwrap_or(("", path));
        let node = self.descend(above.as_ref())?.map(|folder| folder.find(name.as_ref())).transpose()?.flatten();
        let Some(node) = node.filter(|node| node.metadata.is_file()) else { return Ok(None) };
        let mut bytes = Vec::new();
        node.open()?.take(most).read_to_end(&mut bytes)?;
        Ok(Some(String::from_utf8_lossy(&bytes).into()))
    }
}
