//! The far side of an inspected connection, dialled when a request has been allowed.

use std::io;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use futures_util::future::BoxFuture;
use hyper::Uri;
use hyper::rt::{Read, ReadBufCursor, Write};
use hyper_util::client::legacy::Client;
use hyper_util::client::legacy::connect::{self, Connected};
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::BufReader;
use tokio::sync::{OwnedSemaphorePermit, Semaphore, SemaphorePermit};
use tokio_rustls::client::TlsStream;
use tokio_rustls::rustls;
use tokio_util::either::Either;

use super::{BUFFER, Body, MAX_HEADERS, Tasks};
use crate::ALL_CONNECTIONS;
use crate::connection::Connection;
use crate::meter::Metered;

const MAX_IDLE: usize = 8;
/// TLS asks for a few kibibytes at a time, which would each be a system call.
const READ_AHEAD: usize = 128 * 1024;

type Stream = TokioIo<Either<Box<TlsStream<BufReader<Metered>>>, Metered>>;
pub type Upstream = Client<Dialler, Body>;

/// The far end is spoken to in HTTP/2 only if the program speaks it.
pub fn upstream(
    connection: Arc<Connection>,
    (is_tls, is_http2): (bool, bool),
    is_download: bool,
    tasks: Tasks,
) -> Upstream {
    let mut client = Client::builder(tasks);
    client.http1_preserve_header_case(true).http1_title_case_headers(true).http1_max_buf_size(BUFFER);
    client.http1_max_headers(MAX_HEADERS).http1_allow_obsolete_multiline_headers_in_responses(true);
    client.http1_allow_spaces_after_header_name_in_responses(true);
    client.http2_only(is_http2 && !is_tls).http2_max_header_list_size(64 * 1024);
    client.pool_timer(TokioTimer::new()).pool_max_idle_per_host(MAX_IDLE);
    client.build(Dialler { connection, is_tls, is_http2, is_download, own_place: Semaphore::new(1).into() })
}

#[derive(Clone)]
pub struct Dialler {
    connection: Arc<Connection>,
    is_tls: bool,
    is_http2: bool,
    is_download: bool,
    own_place: Arc<Semaphore>,
}

pub struct Far {
    stream: Stream,
    is_http2: bool,
    is_proxy: bool,
    /// The host has closed it while it was still being written to.
    is_broken: bool,
    _places: (Option<OwnedSemaphorePermit>, Option<SemaphorePermit<'static>>),
}

impl Dialler {
    async fn dial(self) -> io::Result<Far> {
        let (connection, egress) = (&self.connection, &self.connection.egress);
        let spare = async { (egress.spare.clone().acquire_owned().await.ok(), ALL_CONNECTIONS.acquire().await.ok()) };
        let _places = tokio::select! {
            biased;
            own = self.own_place.clone().acquire_owned() => (own.ok(), None),
            spare = spare => spare,
        };
        let (stream, is_proxy) = connection.dial(self.is_tls || self.is_http2, self.is_download).await?;
        let stream = Metered::new(stream, connection.clone());
        if !self.is_tls {
            return Ok(Far {
                stream: TokioIo::new(Either::Right(stream)),
                is_http2: false,
                is_proxy,
                is_broken: false,
                _places,
            });
        }
        let secured =
            egress.around.outside.secure(BufReader::with_capacity(READ_AHEAD, stream), &connection.host, self.is_http2);
        let stream = secured.await.map_err(|error| match error.get_ref().and_then(|inner| inner.downcast_ref()) {
            Some(rustls::Error::InvalidCertificate(why)) => connection.refuse(format!(
                "the server does not trust its certificate ({:.100}); `serve --upstream-ca` adds a private authority",
                why.to_string()
            )),
            _ => error,
        })?;
        let is_http2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
        Ok(Far { stream: TokioIo::new(Either::Left(stream.into())), is_http2, is_proxy, is_broken: false, _places })
    }
}

impl tower_service::Service<Uri> for Dialler {
    type Response = Far;
    type Error = io::Error;
    type Future = BoxFuture<'static, io::Result<Far>>;

    fn poll_ready(&mut self, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    /// It goes to the connection's host, whatever the URL says.
    fn call(&mut self, _: Uri) -> Self::Future {
        Box::pin(self.clone().dial())
    }
}

impl Far {
    /// A host may reply and close before it has the whole request. What is left is dropped, so that the reply is read.
    fn unless_broken<T>(
        &mut self,
        done: T,
        write: impl FnOnce(Pin<&mut Stream>) -> Poll<io::Result<T>>,
    ) -> Poll<io::Result<T>> {
        if !self.is_broken {
            match write(Pin::new(&mut self.stream)) {
                Poll::Ready(Err(error))
                    if matches!(error.kind(), io::ErrorKind::BrokenPipe | io::ErrorKind::ConnectionReset) =>
                {
                    self.is_broken = true
                }
                other => return other,
            }
        }
        Poll::Ready(Ok(done))
    }
}

impl connect::Connection for Far {
    fn connected(&self) -> Connected {
        let connected = Connected::new().proxy(self.is_proxy);
        if self.is_http2 { connected.negotiated_h2() } else { connected }
    }
}

impl Read for Far {
    /// Many servers end without closing TLS first, and programs accept that. Only a reply with no length hides a cut.
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context, buffer: ReadBufCursor) -> Poll<io::Result<()>> {
        match Pin::new(&mut self.stream).poll_read(context, buffer) {
            Poll::Ready(Err(error)) if error.kind() == io::ErrorKind::UnexpectedEof => Poll::Ready(Ok(())),
            other => other,
        }
    }
}

impl Write for Far {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.unless_broken(bytes.len(), |stream| stream.poll_write(context, bytes))
    }

    fn poll_flush(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        self.unless_broken((), |stream| stream.poll_flush(context))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        Pin::new(&mut self.stream).poll_shutdown(context)
    }
}
