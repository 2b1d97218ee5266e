//! Takes in an uploaded archive.

use std::io::Read;

use stockade_api::Result;
use stockade_image::{Archive, Contents, Settings, bad_image, decompressed};

use super::Images;
use super::layers::{Stack, check_count};
use crate::Image;

impl Images {
    /// The image of an exported sandbox, which is one layer.
    pub fn import_flat(&self, layer: impl Read + Send, settings: Settings) -> Result<Image> {
        let mut stack = Stack::default();
        settings.check()?;
        self.push_new(&mut stack, None, |pipe| self.feed(layer, Some(pipe)))?;
        self.publish(stack, settings, None)
    }

    pub fn import(&self, upload: impl Read + Send) -> Result<Image> {
        let (mut stack, mut diff_id) = (Stack::default(), None);
        // Kept uncompressed, since an image's manifest may come after its layers.
        match Archive::open(self.keep(decompressed(upload).map_err(bad_image)?, bad_image)?)?.contents()? {
            Contents::Root(part) => {
                self.push_new(&mut stack, None, |pipe| {
                    self.feed(part, Some(pipe)).inspect(|it| diff_id = Some(it.clone()))
                })?;
                if stack.usage.entries == 0 {
                    return Err(bad_image("the archive has no files"));
                }
                self.publish(stack, Settings::default(), diff_id)
            }
            Contents::Image { digest, config, layers } => {
                check_count(layers.len())?;
                config
                    .diff_ids
                    .iter()
                    .zip(layers)
                    .try_for_each(|(diff_id, part)| self.push(&mut stack, diff_id, part))?;
                self.publish(stack, config.settings, Some(digest))
            }
        }
    }
}
