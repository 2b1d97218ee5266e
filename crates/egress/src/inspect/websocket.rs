//! Carries a WebSocket once its handshake has passed.

use std::io;

use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader, BufWriter};

use super::mask::Mask;

const BUFFER: usize = 32 * 1024;

pub async fn carry([near, far]: [OnUpgrade; 2], mask: Mask) -> io::Result<()> {
    let (near, far) = tokio::try_join!(near, far).map_err(io::Error::other)?;
    let [(mut from_near, mut to_near), (from_far, mut to_far)] = [near, far].map(TokioIo::new).map(tokio::io::split);
    let up = async {
        tokio::io::copy(&mut from_near, &mut to_far).await?;
        to_far.shutdown().await
    };
    let down = async {
        let mut from_far = BufReader::with_capacity(BUFFER, from_far);
        match mask.is_empty() {
            true => drop(tokio::io::copy(&mut from_far, &mut to_near).await?),
            false => mask_frames(from_far, BufWriter::with_capacity(BUFFER, &mut to_near), mask).await?,
        }
        to_near.shutdown().await
    };
    tokio::try_join!(up, down).map(drop)
}

/// Nothing of a frame is held back once it is whole.
async fn mask_frames(
    mut from: impl AsyncBufRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    mut mask: Mask,
) -> io::Result<()> {
    while !from.fill_buf().await?.is_empty() {
        let [kind, size] = from.read_u16().await?.to_be_bytes();
        let mut long_size = [0; 8];
        let count = match size {
            ..126 => 0,
            126 => 2,
            127 => 8,
            _ => return Err(io::Error::other("a server's frames must not be scrambled")),
        };
        from.read_exact(&mut long_size[8 - count..]).await?;
        to.write_all(&[&[kind, size], &long_size[8 - count..]].concat()).await?;
        let mut left = if count == 0 { size.into() } else { u64::from_be_bytes(long_size) };
        while left > 0 {
            let bytes = from.fill_buf().await?;
            let part = &bytes[..bytes.len().min(usize::try_from(left).unwrap_or(usize::MAX))];
            let (count @ 1.., passed) = (part.len(), mask.pass(part)) else {
                return Err(io::ErrorKind::UnexpectedEof.into());
            };
            to.write_all(&passed).await?;
            from.consume(count);
            left -= count as u64;
        }
        to.write_all(&mask.release()).await?;
        to.flush().await?;
    }
    Ok(())
}
