use stockade_api::{Error, ExecEvent, Result};

use crate::transport::{Reply, lost};

/// The events of a streamed command.
pub struct Events {
    reply: Reply,
    buffer: Vec<u8>,
    /// Where the first line not yet given out starts.
    start: usize,
}

impl Events {
    pub(crate) fn new(reply: Reply) -> Self {
        Self { reply, buffer: Vec::new(), start: 0 }
    }

    /// Call it until `Exit`. A stream that ends sooner is an error: no status is ever made up. Safe to cancel.
    pub async fn next(&mut self) -> Result<ExecEvent> {
        loop {
            let rest = &self.buffer[self.start..];
            let Some(length) = memchr::memchr(b'\n', rest) else {
                self.buffer.drain(..std::mem::take(&mut self.start));
                let chunk = self.reply.chunk().await?;
                self.buffer.extend_from_slice(&chunk.ok_or_else(|| lost("the stream ended before the command"))?);
                continue;
            };
            self.start += length + 1;
            match serde_json::from_slice(&rest[..length]) {
                Ok(ExecEvent::Error { error }) => return Err(error),
                Ok(event) => return Ok(event),
                // A newer server may have more kinds of event.
                Err(error) if error.to_string().starts_with("unknown variant") => {}
                Err(error) => {
                    return Err(Error::internal(format_args!("the server sent an unreadable event: {error}")));
                }
            }
        }
    }
}
