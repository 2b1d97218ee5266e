//! An archive that is imported: an OCI layout, the output of `docker save`, or a root filesystem.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, BufReader, Read};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::Deserialize;
use stockade_api::Result;
use stockade_archive::each_entry;
use tar::EntryType;

use crate::documents::{MAX_DOCUMENT, MAX_NESTING, Manifest, parse, several_images};
use crate::inside::absolute;
use crate::{Config, Descriptor, Digest, bad_image};

/// An archive with more entries than this is no image's.
const MAX_PARTS: usize = 10_000;
/// No part of an image has a longer one.
const MAX_NAME: usize = 256;

/// Uncompressed, in a file.
pub struct Archive {
    whole: Part,
    parts: HashMap<PathBuf, Part>,
    links: HashMap<PathBuf, PathBuf>,
}

/// A stretch of an archive.
#[derive(Clone)]
pub struct Part {
    file: Arc<File>,
    at: u64,
    end: u64,
}

pub enum Contents {
    Root(Part),
    /// `digest` is the one by which a registry would name it, where the archive has that.
    Image {
        digest: Digest,
        config: Config,
        layers: Vec<Part>,
    },
}

impl Read for Part {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let most = buffer.len().min(usize::try_from(self.end - self.at).unwrap_or(usize::MAX));
        self.file.read_at(&mut buffer[..most], self.at).inspect(|count| self.at += *count as u64)
    }
}

impl Archive {
    pub fn open(file: File) -> Result<Self> {
        let whole = Part { end: file.metadata().map_err(bad_image)?.len(), file: file.into(), at: 0 };
        let (mut parts, mut links) = (HashMap::new(), HashMap::new());
        let unreadable = |error| bad_image(format_args!("it is not a whole tar archive: {error}"));
        let mut is_filesystem = false;
        each_entry(BufReader::with_capacity(1 << 18, whole.clone()), unreadable, |entry| {
            let (name, at) = (absolute(&entry.path), entry.position);
            is_filesystem |= parts.len() + links.len() > MAX_PARTS;
            match (entry.kind(), &entry.link) {
                _ if is_filesystem || entry.link.iter().chain([&name]).any(|it| it.as_os_str().len() > MAX_NAME) => {}
                (EntryType::Symlink, Some(to)) => drop(links.insert(name.clone(), absolute(&name.with_file_name(to)))),
                (EntryType::Link, Some(to)) => drop(links.insert(name, absolute(to))),
                _ if entry.is_file() => {
                    drop(parts.insert(name, Part { at, end: at.saturating_add(entry.size), ..whole.clone() }))
                }
                _ => {}
            }
            Ok(())
        })?;
        Ok(Self { whole, parts: if is_filesystem { HashMap::new() } else { parts }, links })
    }

    pub fn contents(self) -> Result<Contents> {
        let has = |name: &str| self.parts.contains_key(Path::new(name));
        let is_filesystem =
            self.parts.keys().any(|name| ["/bin", "/usr", "/etc"].iter().any(|folder| name.starts_with(folder)));
        match () {
            () if has("/oci-layout") && has("/index.json") => self.layout(),
            () if has("/manifest.json") && !is_filesystem => self.saved(),
            () => Ok(Contents::Root(self.whole)),
        }
    }

    fn layout(&self) -> Result<Contents> {
        let blob = |it: &Descriptor| format!("blobs/sha256/{}", it.digest.digits());
        let checked = |it: &Descriptor| match self.document(&blob(it))? {
            json if Digest::of(&json) == it.digest => Ok(json),
            _ => Err(bad_image(format_args!("the content of {} has another digest", it.digest))),
        };
        let (mut json, mut digest) = (self.document("index.json")?, None);
        for _ in 0..=MAX_NESTING {
            match Manifest::parse(&json)? {
                Manifest::Index(entry) => (json, digest) = (checked(&entry)?, digest.or(Some(entry.digest))),
                Manifest::Image { config, layers } => {
                    let config = Config::parse(&checked(&config)?, layers.len())?;
                    let layers = layers.iter().map(|layer| self.part(&blob(layer))).collect::<Result<_>>()?;
                    return Ok(Contents::Image { digest: digest.unwrap_or_else(|| Digest::of(json)), config, layers });
                }
            }
        }
        Err(bad_image("its indexes nest too deeply"))
    }

    fn saved(&self) -> Result<Contents> {
        #[derive(Deserialize)]
        #[serde(rename_all = "PascalCase")]
        struct Saved {
            config: String,
            layers: Vec<String>,
        }
        let images: Vec<Saved> = parse("manifest.json", &self.document("manifest.json")?)?;
        let [Saved { config, layers }] = &images[..] else { return Err(several_images()) };
        let config = Config::parse(&self.document(config)?, layers.len())?;
        let layers = layers.iter().map(|layer| self.part(layer)).collect::<Result<_>>()?;
        Ok(Contents::Image { digest: config.digest.clone(), config, layers })
    }

    fn part(&self, name: &str) -> Result<Part> {
        let path = absolute(name.as_ref());
        let found = self.parts.get(self.links.get(&path).unwrap_or(&path)).cloned();
        found.ok_or_else(|| bad_image(format_args!("the archive lacks {name}")))
    }

    fn document(&self, name: &str) -> Result<Vec<u8>> {
        let (mut part, mut json) = (self.part(name)?, Vec::new());
        if part.end - part.at > MAX_DOCUMENT {
            return Err(bad_image(format_args!("{name} is over the limit of 4 MiB")));
        }
        part.read_to_end(&mut json).map(|_| json).map_err(bad_image)
    }
}
