use futures_util::{StreamExt, TryStreamExt, stream};
use stockade_api::Result;
use stockade_runtime::link::{Item, Stream};
use stockade_wire::{Request, upload};

use super::{Begun, Guest, ended};
use crate::{ByteStream, Content, FileRequest};

impl Guest {
    pub async fn file(self, request: FileRequest, input: Option<ByteStream>) -> Result<Content> {
        let FileRequest { path, user, is_privileged, operation } = request;
        let identity = stockade_wire::Identity { is_privileged, ..self.identity(user, None) };
        let request = Request::File { identity, path, operation };
        let Begun { size, stream, .. } = self.begin(&request).await?;
        let Some(input) = input else { return Ok(Content { size, bytes: self.reply(stream) }) };
        let pieces = input.map_ok(|bytes| stream::iter([Ok(upload::header(&bytes).into()), Ok(bytes)])).try_flatten();
        self.feed(stream, pieces.chain(stream::iter([Ok(upload::END.to_vec().into())])).boxed()).await?;
        Ok(Content { size, bytes: stream::empty().boxed() })
    }

    /// The stream's standard output, which ends with an error unless the agent says that it is whole.
    pub(super) fn reply(self, stream: Stream) -> ByteStream {
        let next = |(guest, mut stream): (Self, Stream)| async move {
            match stream.next().await {
                Ok(Item::Stdout(bytes)) => Ok(Some((bytes, (guest, stream)))),
                Ok(Item::Event(event)) => guest.expect_done(Ok(event)).map(|()| None),
                _ => Err(ended(&guest.id)),
            }
        };
        stream::try_unfold((self, stream), next).fuse().boxed()
    }
}
