//! Ends a connection's TLS, and decides each of its HTTP requests before sending it on.

mod exchange;
mod head;
mod hold;
mod mask;
mod scanner;
mod secrets;
mod tokens;
mod upload;
mod upstream;
mod websocket;

use std::convert::Infallible;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use bytes::Bytes;
use exchange::Exchanges;
use http_body_util::combinators::UnsyncBoxBody;
use hyper::server::conn::{http1, http2};
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use stockade_policy::Host;
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio_rustls::LazyConfigAcceptor;
use tokio_rustls::rustls::server::Acceptor;
use tokio_util::sync::CancellationToken;

use crate::connection::{Connection, end_cleanly};
use crate::tls::OTHER_NAME;

pub const NOT_HTTP: &str = "this host and port are inspected for a rule or a secret, so only HTTP passes";
const MAX_STREAMS: u32 = 100;
const MAX_HEADERS: usize = 256;
const BUFFER: usize = 256 * 1024;

type Fault = Box<dyn std::error::Error + Send + Sync>;
type Body = UnsyncBoxBody<Bytes, Fault>;

#[derive(Clone, Copy, PartialEq)]
pub enum Protocol {
    Tls,
    Http1,
    Http2,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Dialect {
    Http1,
    /// In HTTP/1.1, and then the connection is closed.
    OneRequest,
    Http2,
}

impl Protocol {
    /// By the program's first bytes, which stay unread.
    pub async fn of(inside: &TcpStream) -> io::Result<Option<Self>> {
        let mut first = [0; 16];
        let count = inside.peek(&mut first).await?;
        Ok(match &first[..count] {
            [] => return Err(io::ErrorKind::UnexpectedEof.into()),
            [0x16, ..] => Some(Self::Tls),
            [b'P', b'R', b'I', b' ', ..] => Some(Self::Http2),
            line => line.iter().take_while(|byte| **byte != b' ').all(u8::is_ascii_alphabetic).then_some(Self::Http1),
        })
    }
}

pub async fn serve(inside: TcpStream, protocol: Protocol, connection: Arc<Connection>) -> io::Result<()> {
    if protocol != Protocol::Tls {
        let dialect = if protocol == Protocol::Http2 { Dialect::Http2 } else { Dialect::Http1 };
        return serve_http(Inside(inside), false, dialect, connection).await;
    }
    let start = LazyConfigAcceptor::new(Acceptor::default(), Inside(inside)).await?;
    let hello = start.client_hello();
    match (hello.server_name(), &connection.host) {
        (Some(asked), Host::Name(name)) if asked == name => {}
        (None, Host::Address(_)) => {}
        _ => return Err(connection.refuse(OTHER_NAME)),
    }
    if hello.alpn().is_some_and(|mut offered| !offered.any(|it| it == b"h2" || it.starts_with(b"http/1."))) {
        return Err(connection.refuse(NOT_HTTP));
    }
    let authority = connection.egress.around.authority.lock().clone();
    let config = authority.server_config(&connection.host)?;
    let mut stream = start.into_stream(config.into()).await.map_err(|error| match error.kind() {
        io::ErrorKind::InvalidData => {
            connection.refuse("this host is inspected, and the program must trust /etc/stockade/ca.pem for that")
        }
        _ => error,
    })?;
    stream.get_mut().1.set_buffer_limit(Some(BUFFER));
    let is_http2 = stream.get_ref().1.alpn_protocol() == Some(b"h2");
    serve_http(stream, true, if is_http2 { Dialect::Http2 } else { Dialect::Http1 }, connection).await
}

pub async fn serve_http<S>(stream: S, is_tls: bool, dialect: Dialect, connection: Arc<Connection>) -> io::Result<()>
where
    S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
{
    let (tasks, is_http2) = (Tasks(CancellationToken::new()), dialect == Dialect::Http2);
    let _ends_them = tasks.0.clone().drop_guard();
    let exchanges = Arc::new(Exchanges::new(connection.clone(), is_tls, is_http2, tasks.clone()));
    let service = service_fn(|request| {
        let exchanges = exchanges.clone();
        async move { Ok::<_, Infallible>(exchanges.reply(request).await) }
    });
    let served = if is_http2 {
        let mut http = http2::Builder::new(tasks);
        http.auto_date_header(false).max_concurrent_streams(MAX_STREAMS).max_header_list_size(64 * 1024);
        http.serve_connection(TokioIo::new(stream), service).await
    } else {
        let mut http = http1::Builder::new();
        http.auto_date_header(false).preserve_header_case(true).max_headers(MAX_HEADERS).max_buf_size(BUFFER);
        http.keep_alive(dialect == Dialect::Http1);
        http.serve_connection(TokioIo::new(stream), service).with_upgrades().await
    };
    served.map_err(|error| {
        if error.is_parse() { connection.refuse(format!("{NOT_HTTP} ({error})")) } else { io::Error::other(error) }
    })?;
    exchanges.carry_websocket().await
}

/// Runs tasks that end with their connection.
#[derive(Clone)]
struct Tasks(CancellationToken);

impl<F: Future<Output: Send> + Send + 'static> hyper::rt::Executor<F> for Tasks {
    fn execute(&self, task: F) {
        tokio::spawn(self.0.clone().run_until_cancelled_owned(task));
    }
}

/// The program's connection. It is reset when it is dropped, unless it was shut down.
struct Inside(TcpStream);

impl AsyncRead for Inside {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        Pin::new(&mut self.0).poll_read(context, buffer)
    }
}

impl AsyncWrite for Inside {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write(context, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        parts: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.0).poll_write_vectored(context, parts)
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        end_cleanly(&self.0)?;
        Pin::new(&mut self.0).poll_shutdown(context)
    }
}
