//! The server's TCP port: opened at the start, or on loopback when a signed URL or an identity token first needs one.

use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{fs, io};

use jiff::Timestamp;
use parking_lot::Mutex;
use stockade_api::{Error, Result};
use tokio::net::{TcpListener, TcpSocket};
use tokio::sync::oneshot;
use tokio_rustls::TlsAcceptor;
use tokio_rustls::rustls::pki_types::pem::PemObject;
use tokio_rustls::rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio_rustls::rustls::{ServerConfig, crypto};

/// `PORT SECONDS`: a port that was opened for signed URLs, and when the last of them expires.
const MEMO: &str = "run/port";

pub struct Port {
    is_tls: bool,
    /// For a worker, whose port is its gateways'.
    front: Option<String>,
    memo: PathBuf,
    state: Mutex<State>,
}

struct State {
    /// Takes the listener, and is gone once there is one.
    opened: Option<oneshot::Sender<TcpListener>>,
    address: SocketAddr,
    /// Only for a port that was opened for signed URLs.
    needed_until: Option<i64>,
}

impl Port {
    /// The receiver gets the listener once there is one.
    pub fn new(data_dir: &Path, is_tls: bool) -> (Arc<Self>, oneshot::Receiver<TcpListener>) {
        let (opened, listener) = oneshot::channel();
        let state =
            Mutex::new(State { opened: Some(opened), address: (Ipv4Addr::LOCALHOST, 0).into(), needed_until: None });
        (Arc::new(Self { is_tls, front: None, memo: data_dir.join(MEMO), state }), listener)
    }

    /// `url` has been checked.
    pub fn behind(url: &str) -> Arc<Self> {
        let is_tls = url.starts_with("https:");
        let number =
            url.parse::<hyper::Uri>().ok().and_then(|it| it.port_u16()).unwrap_or(if is_tls { 443 } else { 80 });
        let state =
            Mutex::new(State { opened: None, address: (Ipv4Addr::UNSPECIFIED, number).into(), needed_until: None });
        Arc::new(Self { is_tls, front: Some(url.into()), memo: PathBuf::new(), state })
    }

    pub fn is_tls(&self) -> bool {
        self.is_tls
    }

    /// Gives the server's URL.
    pub fn open(&self, address: SocketAddr) -> io::Result<String> {
        self.state.lock().open(address).map(|address| self.url(address))
    }

    /// For the URLs that an earlier server gave out.
    pub fn reopen(&self) {
        let memo = fs::read_to_string(&self.memo).unwrap_or_default();
        let memo = memo.split_once(' ').and_then(|(number, until)| Some((number.parse().ok()?, until.parse().ok()?)));
        let Some((number, until)) = memo.filter(|(_, until)| Timestamp::now().as_second() < *until) else { return };
        let mut state = self.state.lock();
        match state.open((Ipv4Addr::LOCALHOST, number).into()) {
            Ok(_) => state.needed_until = Some(until),
            Err(error) => tracing::warn!(%error, port = number, "cannot open the port of earlier signed URLs"),
        }
    }

    /// Gives its number.
    pub fn keep_open_until(&self, time: Timestamp) -> Result<u16> {
        let mut state = self.state.lock();
        if state.opened.is_some() {
            let failed = |error| Error::internal(format_args!("cannot open a port on loopback: {error}"));
            tracing::info!(address = %state.open((Ipv4Addr::LOCALHOST, 0).into()).map_err(failed)?, "opened a port");
            state.needed_until = Some(0);
        }
        if state.needed_until.is_some_and(|until| until < time.as_second()) {
            state.needed_until = Some(time.as_second());
            let _ = fs::write(&self.memo, format!("{} {}", state.address.port(), time.as_second()));
        }
        Ok(state.address.port())
    }

    /// As a program on this host would reach it.
    pub fn url_until(&self, time: Timestamp) -> Result<String> {
        let (number, address) = (self.keep_open_until(time)?, self.state.lock().address);
        let address = if address.ip().is_unspecified() { (Ipv4Addr::LOCALHOST, number).into() } else { address };
        Ok(self.url(address))
    }

    fn url(&self, address: SocketAddr) -> String {
        self.front.clone().unwrap_or_else(|| format!("{}://{address}", if self.is_tls { "https" } else { "http" }))
    }

    pub fn is_needed(&self) -> bool {
        self.state.lock().needed_until.is_some_and(|until| Timestamp::now().as_second() < until)
    }
}

impl State {
    fn open(&mut self, address: SocketAddr) -> io::Result<SocketAddr> {
        let listener = listen(address)?;
        let address = listener.local_addr()?;
        self.address = address;
        let _ = self.opened.take().map(|opened| opened.send(listener));
        Ok(address)
    }
}

pub fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_reuseaddr(true)?;
    if address.ip() == std::net::Ipv6Addr::UNSPECIFIED {
        rustix::net::sockopt::set_ipv6_v6only(&socket, false)?;
    }
    // Accepted sockets inherit both. Keep-alive ends the `run` of a client whose machine has vanished.
    socket.set_nodelay(true)?;
    socket.set_keepalive(true)?;
    rustix::net::sockopt::set_tcp_keepidle(&socket, Duration::from_secs(60))?;
    rustix::net::sockopt::set_tcp_keepintvl(&socket, Duration::from_secs(10))?;
    socket.bind(address)?;
    socket.listen(4096)
}

/// Reads a certificate chain and its key, both in PEM.
pub fn load_tls(certificate: &Path, key: &Path) -> Result<TlsAcceptor> {
    let failed = |path: &Path, why: &dyn std::fmt::Display| {
        let hint = "give --tls-cert the certificate chain and --tls-key its private key, in PEM and with no password";
        Error::invalid(format!("cannot use {} for TLS: {why}", path.display()), hint)
    };
    let chain =
        CertificateDer::pem_file_iter(certificate).and_then(Iterator::collect::<std::result::Result<Vec<_>, _>>);
    let chain = chain.map_err(|error| failed(certificate, &error))?;
    let secret = PrivateKeyDer::from_pem_file(key).map_err(|error| failed(key, &error))?;
    let config = ServerConfig::builder_with_provider(crypto::aws_lc_rs::default_provider().into());
    let config = config.with_safe_default_protocol_versions().map_err(Error::internal)?.with_no_client_auth();
    let mut config = config.with_single_cert(chain, secret).map_err(|error| failed(certificate, &error))?;
    config.alpn_protocols = vec![b"http/1.1".into()];
    Ok(Arc::new(config).into())
}
