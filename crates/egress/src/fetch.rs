//! One request of an isolate, which has no sockets. It is always inspected, and meets the same rules as any other.

use std::io;
use std::sync::Arc;

use stockade_api::IDENTITY_HOST;
use stockade_policy::Host;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::connection::Connection;
use crate::inspect::{self, Dialect};
use crate::{Egress, identity};

const MAX_RESPONSE: u64 = 32 << 20;
const BUFFER: usize = 64 << 10;

impl Egress {
    /// Both the request and the response are HTTP/1.1, whole. The TLS, if any, is the server's own.
    pub async fn fetch(self: &Arc<Self>, host: &str, port: u16, is_tls: bool, request: &[u8]) -> io::Result<Vec<u8>> {
        let host: Host = host.parse().map_err(io::Error::other)?;
        let (near, far) = tokio::io::duplex(BUFFER);
        let serve = async {
            if matches!(&host, Host::Name(name) if name == IDENTITY_HOST) {
                return identity::serve(far, self, false).await;
            }
            let connection = Connection::new(self.clone(), host, port);
            let carry = async {
                connection.passage().await?;
                inspect::serve_http(far, is_tls, Dialect::OneRequest, connection.clone()).await
            };
            connection.unless_revoked(carry).await
        };
        let ((from_far, mut to_far), mut response) = (tokio::io::split(near), Vec::new());
        // A refusal may come before the request has been read.
        let send = async { to_far.write_all(request).await.or(Ok(())) };
        let receive = async {
            let is_whole = from_far.take(MAX_RESPONSE + 1).read_to_end(&mut response).await? as u64 <= MAX_RESPONSE;
            is_whole.then_some(()).ok_or_else(|| io::Error::other("an isolate takes a response of at most 32 MiB"))
        };
        tokio::try_join!(serve, send, receive)?;
        Ok(response)
    }
}
