use serde::de::DeserializeOwned;
use stockade_api::{Error, ErrorBody, ExecEvent, Result};

use crate::transport::{Reply, lost};

/// A reply of one JSON object a line.
pub struct Lines<T> {
    reply: Reply,
    buffer: Vec<u8>,
    /// Where the first line not yet given out starts.
    start: usize,
    /// Tried before the JSON parser.
    shortcut: fn(&[u8]) -> Option<T>,
}

/// The events of a streamed command.
pub type Events = Lines<ExecEvent>;

impl<T: DeserializeOwned> Lines<T> {
    pub(crate) fn new(reply: Reply) -> Self {
        Self { reply, buffer: Vec::new(), start: 0, shortcut: |_| None }
    }

    /// Nothing at the reply's end. A line of the type `error` is an error. Safe to cancel.
    pub async fn line(&mut self) -> Result<Option<T>> {
        loop {
            let rest = &self.buffer[self.start..];
            let Some(length) = memchr::memchr(b'\n', rest) else {
                self.buffer.drain(..std::mem::take(&mut self.start));
                let Some(chunk) = self.reply.chunk().await? else { return Ok(None) };
                self.buffer.extend_from_slice(&chunk);
                continue;
            };
            self.start += length + 1;
            match (self.shortcut)(&rest[..length]).map_or_else(|| serde_json::from_slice(&rest[..length]), Ok) {
                Ok(item) => return Ok(Some(item)),
                Err(error) => match serde_json::from_slice(&rest[..length]) {
                    Ok(ErrorBody { error }) => return Err(error),
                    // A newer server may have more types of line.
                    Err(_) if error.to_string().starts_with("unknown variant") => {}
                    Err(_) => {
                        return Err(Error::internal(format_args!("the server sent an unreadable event: {error}")));
                    }
                },
            }
        }
    }
}

impl Events {
    pub(crate) fn of(reply: Reply) -> Self {
        Self { shortcut: ExecEvent::from_output_line, ..Self::new(reply) }
    }
    /// Call it until `Exit` or `Running`. A stream that ends sooner is an error: no status is ever made up.
    pub async fn next(&mut self) -> Result<ExecEvent> {
        match self.line().await?.ok_or_else(|| lost("the stream ended before the command"))? {
            ExecEvent::Error { error } => Err(error),
            event => Ok(event),
        }
    }
}
