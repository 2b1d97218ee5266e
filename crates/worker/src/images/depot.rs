//! Images in a cluster's storage. Each layer is an object, and the record goes last, so that it promises the whole.

use std::fs;
use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};
use stockade_api::{Error, Result, random_hex};
use stockade_image::Digest;

use super::{Draft, Images, RECORD, Record, failed, list};
use crate::parcel::{Parcels, missing};
use crate::{blocking, object};

async fn stored_record(parcels: &Parcels, id: &Digest) -> Result<Option<(Vec<u8>, Record)>> {
    let Some(content) = parcels.depot.get(&object::image(id)).await? else { return Ok(None) };
    let bytes = content.try_collect::<Vec<_>>().await?.concat();
    serde_json::from_slice(&bytes).map(|record| Some((bytes, record))).map_err(Error::internal)
}

impl Images {
    pub fn all(&self) -> Result<Vec<Digest>> {
        list(&self.dir.join("records")).map_err(failed)
    }

    pub async fn deposit(&self, parcels: &Parcels, id: &Digest) -> Result<()> {
        let (_hold, record) = (self.hold(id), self.record(id)?);
        for key in &record.layers {
            parcels.send_folder(&object::layer(key), self.layer_dir(key)).await?;
        }
        let bytes = fs::read(self.record_dir(id).join(RECORD)).map_err(failed)?;
        parcels.depot.put(&object::image(id), stream::iter([Ok(bytes.into())]).boxed()).await
    }

    pub async fn objects_of(parcels: &Parcels, id: &Digest) -> Result<Vec<String>> {
        let layers = stored_record(parcels, id).await?.into_iter().flat_map(|(_, record)| record.layers);
        Ok(layers.map(|key| object::layer(&key)).chain([object::image(id)]).collect())
    }

    /// Unless it is here, or the storage lacks it too. It is not swept while what this gives exists.
    pub async fn fetch_stored(self: &Arc<Self>, parcels: &Parcels, id: &Digest) -> Result<impl Send + use<>> {
        let mut holds = vec![self.hold(id)];
        let _turn = match self.record_dir(id).exists() {
            true => return Ok(holds),
            false => self.fetching.lock().await,
        };
        let Some((bytes, record)) =
            (if self.record_dir(id).exists() { None } else { stored_record(parcels, id).await? })
        else {
            return Ok(holds);
        };
        for key in &record.layers {
            holds.push(self.hold(key));
            if self.usage(key).is_none() {
                self.require_space()?;
                let (name, path) = (object::layer(key), self.dir.join("drafts").join(random_hex(8)?));
                let (received, images, to) =
                    (parcels.receive_folder(&name, &path).await, self.clone(), self.layer_dir(key));
                let publish = move || {
                    let _rest = Draft { images: &images, path };
                    Draft { images: &images, path: received?.ok_or_else(|| missing(&name))? }
                        .publish(&to)
                        .map_err(failed)
                };
                blocking(publish).await??;
            }
        }
        let (images, to) = (self.clone(), self.record_dir(id));
        let publish = move || {
            let draft = images.draft()?;
            fs::write(draft.path.join(RECORD), bytes).and_then(|()| draft.publish(&to)).map_err(failed)
        };
        blocking(publish).await?.map(|()| holds)
    }
}
