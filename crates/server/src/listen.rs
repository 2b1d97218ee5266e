//! Accepts connections, serves HTTP/1.1 on each, and hands each request on.

use std::convert::Infallible;
use std::io::{self, IoSlice};
use std::pin::Pin;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll};
use std::time::Duration;

use axum::body::Body;
use axum::http::Request;
use axum::response::Response;
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use stockade_cluster::{Identity, Links};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf};
use tokio::net::{TcpListener, UnixListener};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, oneshot};
use tokio_rustls::TlsAcceptor;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::preview::Upstream;

/// Leaves descriptors for sandboxes and the local socket, however many strangers connect.
const MAX_TCP_CONNECTIONS: usize = 8192;
const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(15);
/// Also ends a connection that is idle between requests.
const HEADER_TIMEOUT: Duration = Duration::from_secs(120);
/// How long a client that is still sending may take to notice a refusal.
const LINGER: Duration = Duration::from_secs(10);

/// What is known of a request's sender before it is read.
#[derive(Clone, Copy, Default)]
pub struct Peer {
    /// It came over the local socket, from the server's own user or root.
    pub is_owner: bool,
    /// It has the certificate of a cluster's worker.
    pub is_worker: bool,
}

/// In each request: what lasts as long as its connection.
#[derive(Default)]
pub struct Line {
    pub upstream: Upstream,
    pub links: OnceLock<Links>,
}

/// Answers requests.
pub trait Front: Send + Sync {
    fn handle(self: Arc<Self>, request: Request<Body>) -> BoxFuture<'static, Response>;
}

/// In each request. It is cancelled when the server begins to end, for replies that have no end of their own.
#[derive(Clone)]
pub struct Closing(Arc<CancellationToken>);

impl Closing {
    pub async fn wait(self) {
        self.0.cancelled().await;
    }
}

#[derive(Default)]
pub struct Connections {
    closing: Arc<CancellationToken>,
    tasks: TaskTracker,
    total: AtomicU64,
}

#[derive(Clone)]
struct Reception {
    front: Arc<dyn Front>,
    closing: Arc<CancellationToken>,
}

impl Connections {
    pub fn open(&self) -> usize {
        self.tasks.len()
    }

    pub fn total(&self) -> u64 {
        self.total.load(Ordering::Relaxed)
    }

    pub async fn serve_local(&self, listener: UnixListener, front: Arc<dyn Front>) {
        let (me, reception) = (rustix::process::geteuid().as_raw(), Reception { front, closing: self.closing.clone() });
        loop {
            match listener.accept().await {
                Ok((stream, _)) if stream.peer_cred().is_ok_and(|peer| [me, 0].contains(&peer.uid())) => {
                    self.spawn(None, reception.clone().serve(stream, Peer { is_owner: true, is_worker: false }));
                }
                Ok(_) => tracing::warn!("refused another user on the local socket"),
                Err(error) => back_off(error).await,
            }
        }
    }

    /// Never returns.
    pub async fn serve_tcp(&self, listener: TcpListener, tls: Option<TlsAcceptor>, front: Arc<dyn Front>) {
        let (places, reception) =
            (Arc::new(Semaphore::new(MAX_TCP_CONNECTIONS)), Reception { front, closing: self.closing.clone() });
        loop {
            let (place, reception) = (places.clone().acquire_owned().await.ok(), reception.clone());
            match (listener.accept().await, tls.clone()) {
                (Ok((stream, _)), None) => self.spawn(place, reception.serve(stream, Peer::default())),
                (Ok((stream, _)), Some(tls)) => self.spawn(place, async move {
                    if let Ok(Ok(stream)) = tokio::time::timeout(HANDSHAKE_TIMEOUT, tls.accept(stream)).await {
                        let is_worker = stream.get_ref().1.peer_certificates().is_some_and(Identity::is_worker);
                        reception.serve(stream, Peer { is_owner: false, is_worker }).await;
                    }
                }),
                (Err(error), _) => back_off(error).await,
            }
        }
    }

    /// Takes no more requests, and waits for those in hand.
    pub async fn drain(&self) {
        self.closing.cancel();
        self.tasks.close();
        self.tasks.wait().await;
    }

    fn spawn(&self, place: Option<OwnedSemaphorePermit>, serve: impl Future<Output = ()> + Send + 'static) {
        self.total.fetch_add(1, Ordering::Relaxed);
        self.tasks.spawn(async move {
            serve.await;
            drop(place);
        });
    }
}

impl Reception {
    /// Returns when the connection has ended, even if a request took it over.
    async fn serve<S: AsyncRead + AsyncWrite + Unpin + Send + 'static>(self, stream: S, peer: Peer) {
        let (closing, line) = (self.closing.clone(), Arc::new(Line::default()));
        let service = hyper::service::service_fn(move |mut request: Request<Incoming>| {
            request.extensions_mut().insert(peer);
            request.extensions_mut().insert(line.clone());
            request.extensions_mut().insert(Closing(self.closing.clone()));
            self.front.clone().handle(request.map(Body::new)).map(Ok::<_, Infallible>)
        });
        let (back, returned) = oneshot::channel();
        {
            let mut http = http1::Builder::new();
            let http = http.timer(TokioTimer::new()).header_read_timeout(HEADER_TIMEOUT);
            let connection = http.serve_connection(TokioIo::new(Lent(Some((stream, back)))), service).with_upgrades();
            let mut connection = std::pin::pin!(connection);
            if closing.run_until_cancelled(connection.as_mut()).await.is_none() {
                connection.as_mut().graceful_shutdown();
                let _ = connection.await;
            }
        }
        let Ok(mut stream) = returned.await else { return };
        // Closing with unread input resets the connection, and the client would lose the reply that says why.
        let linger = async { stream.shutdown().await.and(tokio::io::copy(&mut stream, &mut tokio::io::sink()).await) };
        closing.run_until_cancelled(tokio::time::timeout(LINGER, linger)).await;
    }
}

/// A connection that comes back when whoever has it is done with it.
struct Lent<S>(Option<(S, oneshot::Sender<S>)>);

impl<S: Unpin> Lent<S> {
    fn stream(self: Pin<&mut Self>) -> io::Result<Pin<&mut S>> {
        self.get_mut().0.as_mut().map(|(stream, _)| Pin::new(stream)).ok_or_else(|| io::ErrorKind::NotConnected.into())
    }
}

impl<S> Drop for Lent<S> {
    fn drop(&mut self) {
        let _ = self.0.take().map(|(stream, back)| back.send(stream));
    }
}

impl<S: AsyncRead + Unpin> AsyncRead for Lent<S> {
    fn poll_read(self: Pin<&mut Self>, context: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        self.stream()?.poll_read(context, buffer)
    }
}

impl<S: AsyncWrite + Unpin> AsyncWrite for Lent<S> {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.stream()?.poll_write(context, bytes)
    }

    fn poll_write_vectored(self: Pin<&mut Self>, context: &mut Context, parts: &[IoSlice]) -> Poll<io::Result<usize>> {
        self.stream()?.poll_write_vectored(context, parts)
    }

    fn is_write_vectored(&self) -> bool {
        self.0.as_ref().is_some_and(|(stream, _)| stream.is_write_vectored())
    }

    fn poll_flush(self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        self.stream()?.poll_flush(context)
    }

    fn poll_shutdown(self: Pin<&mut Self>, context: &mut Context) -> Poll<io::Result<()>> {
        self.stream()?.poll_shutdown(context)
    }
}

async fn back_off(error: io::Error) {
    tracing::warn!(%error, "cannot accept a connection");
    tokio::time::sleep(Duration::from_millis(100)).await;
}
