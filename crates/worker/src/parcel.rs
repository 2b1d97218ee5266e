//! An object in a cluster's storage is an archive as a backup's is, with paths below the folder that it came from.

use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use stockade_api::{Code, Error, Result};
use stockade_depot::Depot;
use stockade_runtime::Runtime;

use crate::backup::{self, Place, Writer};
use crate::blocking;
use crate::pipes::{reader, stream_of};

/// What a parcel of one folder calls it.
const FOLDER: &str = "folder";

#[derive(Clone)]
pub struct Parcels {
    pub depot: Depot,
    pub runtime: Arc<dyn Runtime>,
}

impl Parcels {
    /// Nothing may change the trees meanwhile.
    pub async fn send(&self, object: &str, trees: Vec<(PathBuf, Place)>) -> Result<()> {
        let runtime = self.runtime.clone();
        let write = move |output: &mut dyn Write| {
            let mut writer = Writer::begin(&*runtime, output)?;
            trees.iter().try_for_each(|(from, place)| writer.tree(from, place)).and_then(|()| writer.bundle.finish())
        };
        let content = stream_of(move |output| {
            write(output).map_err(|error| Error::data_io("pack files for the cluster's storage", &error))
        });
        self.depot.put(object, content).await
    }

    /// Unless the storage has it.
    pub async fn send_folder(&self, object: &str, folder: PathBuf) -> Result<()> {
        if self.depot.has(object).await? {
            Ok(())
        } else {
            self.send(object, vec![(folder, Place::At(FOLDER.into()))]).await
        }
    }

    /// Unpacks it below `to`, and says whether there is such an object.
    pub async fn receive(&self, object: &str, to: &Path) -> Result<bool> {
        let Some(content) = self.depot.get(object).await? else { return Ok(false) };
        let (content, runtime, to) = (reader(content), self.runtime.clone(), to.to_owned());
        let unpack = move || {
            std::fs::create_dir_all(&to)?;
            backup::unpack(&*runtime, &to, content, |_, _| Err(io::ErrorKind::InvalidData.into()))
        };
        let failed = |error: io::Error| {
            error.downcast().unwrap_or_else(|error| Error::data_io(&format!("fetch `{object}`"), &error))
        };
        blocking(unpack).await?.map(|()| true).map_err(failed)
    }

    /// Gives where it is, below `draft`.
    pub async fn receive_folder(&self, object: &str, draft: &Path) -> Result<Option<PathBuf>> {
        Ok(self.receive(object, draft).await?.then(|| draft.join(FOLDER)))
    }
}

pub fn missing(object: &str) -> Error {
    let hint = "check the cluster's `storage`, or restore the object from the bucket's versions or a backup";
    Error::new(Code::Internal, format!("the cluster's storage has no `{object}`"), hint)
}
