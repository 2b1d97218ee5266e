//! This host's images. A layer is stored once, under a digest of itself and all below it, and never changes.
//!
//! `layers/KEY/files` is a layer as overlayfs takes it. `records/ID/image.json` lists an image's layers. Both are made
//! in `drafts` and flushed before they get their names, so a name always promises the whole.
//! `steps/PROJECT/KEY` has the id of the image that a step of a build gave.

mod depot;
mod fitted;
mod import;
mod layers;
mod pull;
mod steps;
mod sweep;

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};
use std::{fs, io};

pub use fitted::Fitted;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
pub use steps::{CacheMount, Made, Making, Step, Taken};
use stockade_api::{Code, Error, Result, random_hex};
use stockade_image::inside::{Owners, Usage};
use stockade_image::{Digest, Registries, Settings, Signature};
use stockade_runtime::{Ids, Runtime};
pub use sweep::{Forget, Swept};

use crate::{Image, space};

const VERSION: u32 = 1;
const RECORD: &str = "image.json";
const LAYER_RECORD: &str = "layer.json";

#[derive(Clone)]
pub struct ImageSettings {
    pub registries: Registries,
    /// For one image, unpacked.
    pub max_bytes: u64,
    pub max_entries: u64,
}

pub struct Images {
    dir: PathBuf,
    runtime: Arc<dyn Runtime>,
    settings: ImageSettings,
    pub owners: Owners,
    headroom: u64,
    /// The certificates that sandboxes trust beside the image's own.
    trusted_pem: Mutex<String>,
    /// By the id of an image or the key of a layer.
    held: Mutex<HashMap<Digest, Weak<()>>>,
    /// New images, until control has recorded them.
    unsettled: Mutex<Vec<(Digest, Hold)>>,
    /// Held while an image is fitted, so that a burst of creates does it once.
    fitting: Mutex<()>,
    /// The same for fetching one from a cluster's storage.
    fetching: tokio::sync::Mutex<()>,
    pulls: pull::Pulls,
}

/// While it exists, what it was taken for is not swept.
type Hold = Arc<()>;

#[derive(Serialize, Deserialize)]
struct Record {
    version: u32,
    owners: Owners,
    /// Lowest first.
    layers: Vec<Digest>,
    settings: Settings,
    /// Only an image for a build's `RUN` has these.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    caches: Option<Vec<steps::Cache>>,
}

#[derive(Serialize, Deserialize)]
struct LayerRecord {
    version: u32,
    usage: Usage,
}

/// A folder that is removed unless it has been published.
struct Draft<'a> {
    images: &'a Images,
    path: PathBuf,
}

fn failed(error: io::Error) -> Error {
    Error::data_io("store the image", &error)
}

fn read<T: DeserializeOwned>(path: &Path) -> io::Result<T> {
    Ok(serde_json::from_slice(&fs::read(path)?)?)
}

fn list(dir: &Path) -> io::Result<Vec<Digest>> {
    let names = fs::read_dir(dir)?.map(|entry| Ok(entry?.file_name())).collect::<io::Result<Vec<_>>>()?;
    Ok(names.iter().filter_map(|name| Digest::from_digits(name.to_str()?)).collect())
}

impl Images {
    pub fn open(
        dir: PathBuf,
        runtime: Arc<dyn Runtime>,
        settings: ImageSettings,
        headroom: u64,
        trusted_pem: String,
    ) -> io::Result<Self> {
        if fs::read_dir(dir.join("drafts")).is_ok_and(|mut left| left.next().is_some()) {
            runtime.remove_tree(&dir.join("drafts"))?;
        }
        ["drafts", "layers", "records", "steps"].iter().try_for_each(|folder| fs::create_dir_all(dir.join(folder)))?;
        let owners = match runtime.capabilities().ids {
            Ids::OwnRange => Owners::Exact,
            Ids::Subordinate => Owners::Shifted,
            Ids::One => Owners::Flat,
        };
        let (held, unsettled, fitting, fetching, pulls) = Default::default();
        Ok(Self {
            dir,
            runtime,
            settings,
            owners,
            headroom,
            trusted_pem: trusted_pem.into(),
            held,
            unsettled,
            fitting,
            fetching,
            pulls,
        })
    }

    /// In place of those that it was opened with.
    pub fn trust(&self, pem: String) {
        *self.trusted_pem.lock() = pem;
    }

    /// Gives the folder of every image and of each of their layers. None is swept while the holds exist.
    pub fn hold_all(&self) -> io::Result<(BTreeSet<PathBuf>, Vec<Hold>)> {
        let (mut folders, mut holds) = (BTreeSet::new(), Vec::new());
        for id in list(&self.dir.join("records"))? {
            holds.push(self.hold(&id));
            let Record { layers, caches: None, .. } = (match read(&self.record_dir(&id).join(RECORD)) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                record => record?,
            }) else {
                continue;
            };
            folders.extend(layers.iter().map(|key| self.layer_dir(key)).chain([self.record_dir(&id)]));
        }
        Ok((folders, holds))
    }

    pub fn settle(&self, id: &Digest) {
        let mut unsettled = self.unsettled.lock();
        if let Some(at) = unsettled.iter().position(|(new, _)| new == id) {
            unsettled.swap_remove(at);
        }
    }

    fn hold(&self, digest: &Digest) -> Hold {
        let mut held = self.held.lock();
        let hold = held.get(digest).and_then(Weak::upgrade).unwrap_or_default();
        held.insert(digest.clone(), Arc::downgrade(&hold));
        hold
    }

    fn record(&self, id: &Digest) -> Result<Record> {
        let again = "pull, import or build it again";
        match read::<Record>(&self.record_dir(id).join(RECORD)) {
            Ok(record) if record.owners == self.owners => Ok(record),
            Ok(_) => Err(Error::new(
                Code::UnknownTemplate,
                "the template was stored when the server's user had other ids to give",
                again,
            )),
            Err(error) => {
                Err(Error::new(Code::UnknownTemplate, format!("the template's files are gone: {error}"), again))
            }
        }
    }

    pub fn settings(&self, id: &Digest) -> Result<Settings> {
        Ok(self.record(id)?.settings)
    }

    pub async fn signatures(&self, name: &str, digest: &Digest) -> Result<Vec<Signature>> {
        self.settings.registries.signatures(name, digest).await
    }

    /// For an image that sandboxes will start from, which is fitted now, since that may show a fault in it.
    fn publish(&self, stack: layers::Stack, settings: Settings, digest: Option<Digest>) -> Result<Image> {
        let image = self.store(stack, settings, None).and_then(|image| self.fit_or_settle(image))?;
        Ok(Image { digest: digest.unwrap_or(image.digest), ..image })
    }

    fn fit_or_settle(&self, image: Image) -> Result<Image> {
        self.fitted(&image.id).inspect_err(|_| self.settle(&image.id)).map(|_| image)
    }

    /// The image stays until it is [settled](Self::settle).
    fn store(&self, stack: layers::Stack, settings: Settings, caches: Option<Vec<steps::Cache>>) -> Result<Image> {
        let record = Record { version: VERSION, owners: self.owners, layers: stack.keys.clone(), settings, caches };
        let record = serde_json::to_vec(&record).map_err(Error::internal)?;
        let id = Digest::of(&record);
        let hold = self.hold(&id);
        if !self.record_dir(&id).exists() {
            let draft = self.draft()?;
            fs::write(draft.path.join(RECORD), record)
                .and_then(|()| draft.publish(&self.record_dir(&id)))
                .map_err(failed)?;
        }
        self.unsettled.lock().push((id.clone(), hold));
        Ok(Image { digest: id.clone(), id, size_bytes: stack.usage.bytes })
    }

    fn usage(&self, key: &Digest) -> Option<Usage> {
        read::<LayerRecord>(&self.layer_dir(key).join(LAYER_RECORD)).ok().map(|record| record.usage)
    }

    fn layer_dir(&self, key: &Digest) -> PathBuf {
        self.dir.join("layers").join(key.digits())
    }

    fn record_dir(&self, id: &Digest) -> PathBuf {
        self.dir.join("records").join(id.digits())
    }

    fn draft(&self) -> Result<Draft<'_>> {
        let path = self.dir.join("drafts").join(random_hex(8)?);
        fs::create_dir(&path).map(|()| Draft { images: self, path }).map_err(failed)
    }

    /// It has no name, so nothing is left of it whatever happens.
    fn spool(&self) -> Result<fs::File> {
        tempfile::tempfile_in(self.dir.join("drafts")).map_err(failed)
    }

    fn require_space(&self) -> Result<()> {
        space::require(&self.dir, 0, self.headroom)
    }

    fn too_large(&self) -> Error {
        let ImageSettings { max_bytes, max_entries, .. } = self.settings;
        let message =
            format!("the image is over the limit of {} MiB unpacked, or {max_entries} entries", max_bytes >> 20);
        Error::new(
            Code::TooLarge,
            message,
            "make it smaller, or raise `max_size` or `max_entries` under the server's [images]",
        )
    }
}

impl Draft<'_> {
    /// If another has got there first, that one is as good.
    fn publish(&self, to: &Path) -> io::Result<()> {
        rustix::fs::syncfs(fs::File::open(&self.path)?)?;
        fs::rename(&self.path, to).or_else(|error| if to.exists() { Ok(()) } else { Err(error) })?;
        fs::File::open(to.parent().unwrap_or(to))?.sync_all()
    }
}

impl Drop for Draft<'_> {
    fn drop(&mut self) {
        if fs::remove_dir(&self.path).is_err_and(|error| error.kind() != io::ErrorKind::NotFound)
            && let Err(error) = self.images.runtime.remove_tree(&self.path)
        {
            tracing::warn!(%error, "cannot remove an image's draft");
        }
    }
}
