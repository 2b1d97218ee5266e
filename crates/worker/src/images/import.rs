//! Takes in an uploaded archive.

use std::io::{self, Read, Write};

use stockade_api::{Error, Result};
use stockade_image::{Archive, Contents, Hashing, Settings, bad_image, decompressed};

use super::layers::{Stack, check_count};
use super::{Images, failed};
use crate::Image;

impl Images {
    pub fn import(&self, upload: impl Read + Send) -> Result<Image> {
        let mut stack = Stack::default();
        match Archive::open(self.receive(upload)?)?.contents()? {
            Contents::Root(part) => {
                let mut hashing = Hashing::new(part.clone());
                stockade_archive::copy(&mut hashing, &mut io::sink()).map_err(Error::internal)?;
                let diff_id = hashing.finish();
                if !self.push_stored(&mut stack, &diff_id)? {
                    self.push(&mut stack, &diff_id, part)?;
                }
                if stack.usage.entries == 0 {
                    return Err(bad_image("the archive has no files"));
                }
                self.publish(stack, Settings::default(), Some(diff_id))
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

    /// Uncompressed, since an image's manifest may come after its layers.
    fn receive(&self, upload: impl Read + Send) -> Result<std::fs::File> {
        let (mut upload, mut spool, mut buffer) =
            (decompressed(upload).map_err(bad_image)?, self.spool()?, vec![0; 1 << 20]);
        // Headers and padding take no more than an entry is charged on disk.
        let mut left = self.settings.max_bytes.saturating_mul(2);
        while let count @ 1.. = upload.read(&mut buffer).map_err(bad_image)? {
            left = left.checked_sub(count as u64).ok_or_else(|| self.too_large())?;
            self.require_space()?;
            spool.write_all(&buffer[..count]).map_err(failed)?;
        }
        Ok(spool)
    }
}
