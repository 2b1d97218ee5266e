//! Accepts connections, and serves HTTP/1.1 on each.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use axum::Router;
use hyper::body::Incoming;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::io::{AsyncRead, AsyncWrite, AsyncWriteExt};
use tokio::net::{TcpListener, TcpSocket, UnixListener};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tower::ServiceExt;

/// Leaves descriptors for sandboxes and the local socket, however many strangers connect.
const MAX_TCP_CONNECTIONS: usize = 8192;
/// Also ends a connection that is idle between requests.
const HEADER_TIMEOUT: Duration = Duration::from_secs(120);
/// How long a client that is still sending may take to notice a refusal.
const LINGER: Duration = Duration::from_secs(10);
/// How long requests in hand get at shutdown.
const GRACE: Duration = Duration::from_secs(2);

/// What the kernel says of a request's sender.
#[derive(Clone, Copy)]
pub struct Peer {
    /// It came over the local socket, from the server's own user or root.
    pub is_owner: bool,
}

pub struct Connections {
    router: Router,
    tasks: TaskTracker,
    closing: CancellationToken,
    total: AtomicU64,
}

pub fn bind(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    // Accepted sockets inherit both. Keep-alive ends the `run` of a client whose machine has vanished.
    socket.set_nodelay(true)?;
    socket.set_keepalive(true)?;
    rustix::net::sockopt::set_tcp_keepidle(&socket, Duration::from_secs(60))?;
    rustix::net::sockopt::set_tcp_keepintvl(&socket, Duration::from_secs(10))?;
    socket.bind(address)?;
    socket.listen(4096)
}

impl Connections {
    pub fn new(router: Router) -> Self {
        Self { router, tasks: TaskTracker::new(), closing: CancellationToken::new(), total: AtomicU64::new(0) }
    }

    pub fn open(&self) -> usize {
        self.tasks.len()
    }

    pub fn total(&self) -> u64 {
        self.total.load(Ordering::Relaxed)
    }

    pub async fn serve_local(&self, listener: UnixListener) {
        let me = rustix::process::geteuid().as_raw();
        loop {
            match listener.accept().await {
                Ok((stream, _)) if stream.peer_cred().is_ok_and(|peer| [me, 0].contains(&peer.uid())) => {
                    self.serve(stream, Peer { is_owner: true }, None);
                }
                Ok(_) => tracing::warn!("refused another user on the local socket"),
                Err(error) => back_off(error).await,
            }
        }
    }

    /// Never returns.
    pub async fn serve_tcp(&self, listener: Option<TcpListener>) {
        let Some(listener) = listener else { return std::future::pending().await };
        let places = Arc::new(Semaphore::new(MAX_TCP_CONNECTIONS));
        loop {
            let place = places.clone().acquire_owned().await.ok();
            match listener.accept().await {
                Ok((stream, _)) => self.serve(stream, Peer { is_owner: false }, place),
                Err(error) => back_off(error).await,
            }
        }
    }

    pub async fn close(&self) {
        self.closing.cancel();
        self.tasks.close();
        let _ = tokio::time::timeout(GRACE, self.tasks.wait()).await;
    }

    fn serve<S>(&self, mut stream: S, peer: Peer, place: Option<OwnedSemaphorePermit>)
    where
        S: AsyncRead + AsyncWrite + Unpin + Send + 'static,
    {
        self.total.fetch_add(1, Ordering::Relaxed);
        let (router, closing) = (self.router.clone(), self.closing.clone());
        let service = hyper::service::service_fn(move |mut request: hyper::Request<Incoming>| {
            request.extensions_mut().insert(peer);
            router.clone().oneshot(request)
        });
        self.tasks.spawn(async move {
            let _place = place;
            {
                let mut http = http1::Builder::new();
                let http = http.timer(TokioTimer::new()).header_read_timeout(HEADER_TIMEOUT);
                let mut connection = std::pin::pin!(http.serve_connection(TokioIo::new(&mut stream), service));
                if closing.run_until_cancelled(connection.as_mut()).await.is_none() {
                    connection.as_mut().graceful_shutdown();
                    let _ = connection.await;
                    return;
                }
            }
            // Closing with unread input resets the connection, and the client would lose the reply that says why.
            let _ = stream.shutdown().await;
            let _ = tokio::time::timeout(LINGER, tokio::io::copy(&mut stream, &mut tokio::io::sink())).await;
        });
    }
}

async fn back_off(error: io::Error) {
    tracing::warn!(%error, "cannot accept a connection");
    tokio::time::sleep(Duration::from_millis(100)).await;
}
