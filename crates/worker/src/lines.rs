use bytes::{Bytes, BytesMut};
use futures_util::stream::{self, BoxStream, StreamExt};
use serde::de::DeserializeOwned;
use stockade_api::{Error, Result};

use crate::ByteStream;

/// Room for two of the longest paths, each byte as a number.
const MAX_LINE: usize = 48 * 1024;

/// Reads what an agent has replied, one JSON value a line, in bounded memory.
pub fn json_lines<T: DeserializeOwned + Send + 'static>(bytes: ByteStream) -> BoxStream<'static, Result<T>> {
    let next = |(mut bytes, mut buffer): (ByteStream, BytesMut)| async move {
        let unreadable = || Error::internal("the sandbox's agent gave an unreadable reply");
        loop {
            match buffer.iter().take(MAX_LINE).position(|&byte| byte == b'\n') {
                Some(end) => {
                    let value = serde_json::from_slice(&buffer.split_to(end + 1)).map_err(|_| unreadable())?;
                    return Ok(Some((value, (bytes, buffer))));
                }
                None if buffer.len() >= MAX_LINE => return Err(unreadable()),
                None => {
                    let Some::<Bytes>(more) = bytes.next().await.transpose()? else { return Ok(None) };
                    buffer.extend_from_slice(&more);
                }
            }
        }
    };
    stream::try_unfold((bytes, BytesMut::new()), next).fuse().boxed()
}
