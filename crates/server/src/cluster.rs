//! What a gateway and a worker each need of their cluster to start.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::Path;
use std::sync::Arc;

use axum::Router;
use axum::routing::get;
use stockade_api::{Error, Result};
use stockade_cluster::{Identity, Kubernetes, Links, Pod, Pods};
use stockade_control::{Control, Membership, SharedKeys};
use stockade_depot::Depot;
use stockade_store::Store;
use tokio::net::TcpListener;
use tokio_rustls::TlsAcceptor;

use crate::config::{self, Config};
use crate::listen::Connections;
use crate::port::{Port, listen};

/// It has a password, so it is in no file or flag.
const DATABASE_VARIABLE: &str = "STOCKADE_DATABASE_URL";

#[derive(Clone, Copy, PartialEq)]
pub enum Role {
    Gateway,
    Worker,
}

pub fn settings(config: &Config) -> Result<&config::Cluster> {
    config
        .cluster
        .as_ref()
        .ok_or_else(|| Error::invalid("a role needs [cluster] in the configuration", "see docs/cluster.md"))
}

fn variable(name: &str, hint: &str) -> Result<String> {
    std::env::var(name)
        .ok()
        .filter(|it| !it.trim().is_empty())
        .ok_or_else(|| Error::invalid(format!("{name} is not set"), hint))
}

pub async fn links(cluster: &config::Cluster, identity: &Identity) -> Result<Links> {
    Links::new(
        Pods::follow(Kubernetes::new(&cluster.service_account, &cluster.workers)?).await?,
        identity,
        cluster.worker_port,
    )
}

pub async fn database(authority: Option<&Path>, connections: usize, worker: &str) -> Result<Store> {
    let url = variable(DATABASE_VARIABLE, "give it as postgres://USER:PASSWORD@HOST/DATABASE")?;
    let unreadable = |path: &Path, error| {
        Error::invalid(format!("cannot trust {}: {error}", path.display()), "give a certificate authority, in PEM")
    };
    let trusted = authority.map(|path| std::fs::read(path).map_err(|error| unreadable(path, error))).transpose()?;
    Store::connect(&url, &trusted.unwrap_or_default(), connections, worker).await
}

/// On every address of the pod, of either kind.
pub fn listen_everywhere(port: u16) -> Result<TcpListener> {
    let on = |address: IpAddr| listen(SocketAddr::new(address, port));
    on(Ipv6Addr::UNSPECIFIED.into()).or_else(|_| on(Ipv4Addr::UNSPECIFIED.into())).map_err(|error| {
        Error::invalid(format!("cannot listen on port {port}: {error}"), "choose another under [cluster]")
    })
}

/// Kubernetes and its autoscaler ask here, without a key. The answers need neither the database nor the storage.
pub fn serve_probes(cluster: &config::Cluster, control: Option<Control>) -> Result<()> {
    let (listener, mut probes) =
        (listen_everywhere(cluster.probe_port)?, Router::new().route("/healthz", get(async || "ok\n")));
    if let Some(control) = control {
        let load = async move || {
            ([("content-type", crate::metrics::CONTENT_TYPE)], crate::metrics::render_load(&control.status().await))
        };
        probes = probes.route("/metrics", get(load));
    }
    tokio::spawn(async move { Connections::default().serve_tcp(listener, None, Arc::new(probes)).await });
    Ok(())
}

/// A worker that has reached all that its cluster has.
pub struct Joining {
    pub store: Store,
    pub keys: SharedKeys,
    pub membership: Membership,
    pub port: Arc<Port>,
    pub acceptor: TlsAcceptor,
}

impl Joining {
    pub async fn begin(config: &Config, encryption_key: impl FnOnce() -> Result<[u8; 32]>) -> Result<Self> {
        let cluster = settings(config)?;
        let lacks =
            |what: &str| Error::invalid(format!("a worker needs {what} in its configuration"), "see docs/cluster.md");
        let (url, storage) =
            (cluster.url.as_ref().ok_or_else(|| lacks("`url` under [cluster]"))?, cluster.storage.as_ref());
        let depot = Depot::open(storage.ok_or_else(|| lacks("`storage` under [cluster]"))?)?;
        config.sealing_key.as_ref().ok_or_else(|| lacks("`sealing_key`"))?;
        if config.audit.signing_key.is_some() {
            return Err(Error::invalid(
                "a cluster keeps its signing key in its database",
                "leave `signing_key` out of [audit]",
            ));
        }
        let of_pod = |name| variable(name, "set it from the pod's metadata, as the Helm chart does");
        let name = Pod::worker_in(&of_pod("STOCKADE_POD_NAME")?, &of_pod("STOCKADE_POD_UID")?);
        let (identity, encryption_key) = (Identity::load(&cluster.certificates, true)?, encryption_key()?);
        let links = links(cluster, &identity).await?;
        // Others would take it for lost, and it could not tell.
        if links.pods.look_up(&name).await?.is_none() {
            return Err(Error::invalid(
                format!("Kubernetes does not have {name} among the workers"),
                "check its labels, and `workers` under [cluster]",
            ));
        }
        let store = database(cluster.database_ca.as_deref(), cluster.connections, &name).await?;
        let keys = SharedKeys::open(&store, &encryption_key).await?;
        let membership = Membership { links, depot, grace: cluster.grace, authority_pem: keys.authority_pem.clone() };
        Ok(Self { store, keys, membership, port: Port::behind(url), acceptor: identity.acceptor()? })
    }
}
