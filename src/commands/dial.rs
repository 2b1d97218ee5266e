use bytes::BytesMut;
use futures_util::TryStreamExt;
use stockade_api::Result;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::{connect, stdio};

const BUFFER: usize = 256 * 1024;

#[derive(clap::Args)]
#[command(after_help = "It starts the server if need be, and does not read STOCKADE_URL. \
    This is what STOCKADE_URL=ssh://HOST runs on that host.")]
pub struct Args {}

impl Args {
    pub async fn execute(self) -> Result<()> {
        let (mut from, mut to) = connect::local_server()?.open().await?.into_split();
        // Dropping `to` tells the server that the input has ended.
        tokio::spawn(async move {
            let mut input = stdio::input(drop);
            while let Ok(Some(chunk)) = input.try_next().await
                && to.write_all(&chunk).await.is_ok()
            {}
        });
        // Either side's going is the connection's ordinary end.
        let mut buffer = BytesMut::with_capacity(BUFFER);
        while from.read_buf(&mut buffer).await.is_ok_and(|count| count > 0)
            && stdio::write_all(rustix::stdio::stdout(), buffer.split().freeze()).await.is_ok()
        {
            buffer.reserve(BUFFER);
        }
        Ok(())
    }
}
