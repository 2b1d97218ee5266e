//! Reads the name that a TLS client asks for. Many sites share an address, and that name chooses among them.

use std::io;

use tokio::io::{AsyncRead, AsyncReadExt};
use tokio_rustls::rustls::server::Acceptor;

pub const OTHER_NAME: &str = "the name in the TLS handshake is another, or missing";
/// A handshake record, and the major version of every TLS.
const TLS: [u8; 2] = [0x16, 0x03];
const MAX_HELLO: usize = 64 * 1024;

#[derive(Debug, PartialEq)]
pub enum Opening {
    NotTls,
    /// With its name, if the hello is readable and has one.
    Tls(Option<String>),
}

/// Reads no more of a client's first bytes than it takes to tell, and gives those too.
pub async fn opening(client: &mut (impl AsyncRead + Unpin)) -> io::Result<(Opening, Vec<u8>)> {
    let (mut bytes, mut acceptor, mut parsed) = (Vec::with_capacity(4096), Acceptor::default(), 0);
    while bytes.len() < MAX_HELLO && client.read_buf(&mut bytes).await? > 0 {
        if bytes.iter().zip(TLS).any(|(byte, expected)| *byte != expected) {
            return Ok((Opening::NotTls, bytes));
        }
        while parsed < bytes.len() {
            let Ok(count @ 1..) = acceptor.read_tls(&mut &bytes[parsed..]) else {
                return Ok((Opening::Tls(None), bytes));
            };
            parsed += count;
            match acceptor.accept() {
                Ok(None) => {}
                Ok(Some(hello)) => {
                    return Ok((Opening::Tls(hello.client_hello().server_name().map(String::from)), bytes));
                }
                Err(_) => return Ok((Opening::Tls(None), bytes)),
            }
        }
    }
    Ok((if bytes.len() < TLS.len() { Opening::NotTls } else { Opening::Tls(None) }, bytes))
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use tokio::io::AsyncWriteExt;
    use tokio_rustls::rustls::{ClientConfig, ClientConnection, RootCertStore, crypto};

    use super::*;

    #[tokio::test]
    async fn the_name_is_found_however_the_hello_is_divided() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..40 {
            let config = ClientConfig::builder_with_provider(crypto::aws_lc_rs::default_provider().into());
            let mut config = config
                .with_safe_default_protocol_versions()
                .unwrap()
                .with_root_certificates(RootCertStore::empty())
                .with_no_client_auth();
            config.max_fragment_size = Some(rng.usize(32..2000));
            let (mut client, mut hello) =
                (ClientConnection::new(Arc::new(config), "A.test".try_into().unwrap()).unwrap(), Vec::new());
            while client.wants_write() {
                client.write_tls(&mut hello).unwrap();
            }
            let (mut near, mut far) = tokio::io::duplex(rng.usize(1..50));
            let (_, read) = tokio::join!(near.write_all(&hello), opening(&mut far));
            assert_eq!(read.unwrap(), (Opening::Tls(Some("a.test".into())), hello.clone()));
            assert_eq!(opening(&mut &hello[..rng.usize(2..hello.len())]).await.unwrap().0, Opening::Tls(None));
        }
        assert_eq!(opening(&mut &b"GET"[..]).await.unwrap(), (Opening::NotTls, b"GET".into()));
    }
}
