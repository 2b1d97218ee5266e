//! Runs a server from its start to its end: alone, or as a cluster's worker or gateway.

use std::net::SocketAddr;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use stockade_api::{Error, Result};
use stockade_cluster::Identity;
use stockade_control::Control;
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio_rustls::TlsAcceptor;

use crate::cluster::{self, Joining, Role};
use crate::config::{Config, LogFormat};
use crate::data_dir::{DataDir, Tenant};
use crate::doors::Doors;
use crate::gateway::Gateway;
use crate::listen::Connections;
use crate::member::Member;
use crate::port::{self, Port};
use crate::preview::{Domain, Previews};
use crate::{Options, assembly, keys};

const DEFAULT_ADDRESS: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(std::net::Ipv4Addr::LOCALHOST), 7700);

/// How long a server that is ending waits for its collector and its audit webhook.
const LAST_WORDS: Duration = Duration::from_secs(2);

/// The signals that end a server.
struct Endings([Signal; 2]);

impl Endings {
    async fn next(&mut self) {
        let [terminate, interrupt] = &mut self.0;
        tokio::select! {
        _ = terminate.recv() => {}
        _ = interrupt.recv() => {}
        }
    }

    /// Waits for the requests in hand, for a while or until the next signal.
    async fn drain(&mut self, connections: &Connections, config: &Config) {
        tokio::select! {
        () = connections.drain() => {}
        () = tokio::time::sleep(config.drain) => tracing::warn!(open = connections.open(), "cutting connections"),
        () = self.next() => {}
        }
    }
}

/// Serves until a signal ends it. Outside a cluster, sandboxes keep running. The process must have no child yet.
pub async fn serve(options: Options) -> Result<()> {
    let config = Config::load(options.config.as_deref(), &options.data_dir)?;
    start_logging(&config);
    let listen_for = |kind| signal(kind).map_err(Error::internal);
    let endings = Endings([listen_for(SignalKind::terminate())?, listen_for(SignalKind::interrupt())?]);
    let give_way = listen_for(SignalKind::user_defined1())?;
    match options.role {
        Some(Role::Gateway) => serve_gateway(&config, &options, endings).await,
        Some(Role::Worker) => serve_worker(&config, &options, endings).await,
        None if config.cluster.is_some() => Err(Error::invalid(
            "the configuration has [cluster], and the server has no role",
            "give --role gateway or --role worker",
        )),
        None => serve_alone(&config, &options, endings, give_way).await,
    }
}

async fn serve_alone(config: &Config, options: &Options, mut endings: Endings, mut give_way: Signal) -> Result<()> {
    let tls = tls(config, options)?;
    let data_dir =
        DataDir::claim(&options.data_dir, if options.on_demand { Tenant::OnDemand } else { Tenant::Server })?;
    // A token that is asked for before the port is settled must not open another.
    let settled_port = Arc::new(OnceLock::new());
    let issuer = assembly::issuer(config, settled_port.clone());
    let (control, outgoing) = assembly::start_control(data_dir.path(), config, options, issuer, None).await?;
    let (port, listener) = Port::new(data_dir.path(), tls.is_some());
    let (doors, connections) = (doors(config, options, &control, &port, &data_dir), Connections::default());
    let served = async {
        let url =
            if options.on_demand { None } else { open_port(&control, &port, options.listen.or(config.listen)).await? };
        if url.is_none() {
            port.reopen();
        }
        settled_port.get_or_init(|| port.clone());
        let local = data_dir.bind()?;
        tracing::info!(url, data_dir = %data_dir.path().display(), pid = std::process::id(), "listening");
        let serve_tcp = async {
            let Ok(listener) = listener.await else { return std::future::pending().await };
            connections.serve_tcp(listener, tls, doors.clone()).await;
        };
        tokio::select! {
        () = connections.serve_local(local, doors.clone()) => {}
        () = serve_tcp => {}
        () = until_unused(&control, &port, &connections, &data_dir, config.linger), if options.on_demand => {}
        () = async { while give_way.recv().await.is_some() && connections.open() > 0 {} }, if options.on_demand => {}
        () = endings.next() => {}
        }
        data_dir.unbind();
        Ok(())
    };
    let served = served.await;
    endings.drain(&connections, config).await;
    stop(&control, outgoing, data_dir).await;
    served
}

async fn serve_worker(config: &Config, options: &Options, mut endings: Endings) -> Result<()> {
    let (settings, data_dir) = (cluster::settings(config)?, DataDir::claim(&options.data_dir, Tenant::Worker)?);
    stockade_worker::settle_in_pod()
        .map_err(|error| Error::invalid(error.to_string(), "run a worker as root, in a privileged container"))?;
    let joining = Joining::begin(config, || keys::Keys::new(data_dir.path(), config).sealing()).await?;
    let issuer = assembly::issuer(config, Arc::new(joining.port.clone().into()));
    let (control, outgoing) = assembly::start_control(data_dir.path(), config, options, issuer, Some(&joining)).await?;
    let doors = doors(config, options, &control, &joining.port, &data_dir);
    let (member, connections) = (Arc::new(Member { control: control.clone(), doors }), Connections::default());
    let gateway =
        Gateway::new(joining.membership.links, domain(config, options), config.max_json_bytes, Some(member.clone()))
            .await;
    let (local, listener) = (data_dir.bind()?, cluster::listen_everywhere(settings.worker_port)?);
    cluster::serve_probes(settings, Some(control.clone()))?;
    tracing::info!(worker = member.name(), pid = std::process::id(), "listening");
    let until_drained = async {
        endings.next().await;
        tracing::info!("draining");
        tokio::select! {
        () = control.drain(config.drain) => {}
        () = endings.next() => {}
        }
    };
    tokio::select! {
    () = connections.serve_local(local, Arc::new(gateway)) => {}
    () = connections.serve_tcp(listener, Some(joining.acceptor), member.clone()) => {}
    () = until_drained => {}
    error = control.until_retired() => return Err(error),
    }
    data_dir.unbind();
    endings.drain(&connections, config).await;
    stop(&control, outgoing, data_dir).await;
    Ok(())
}

async fn serve_gateway(config: &Config, options: &Options, mut endings: Endings) -> Result<()> {
    let (settings, tls) = (cluster::settings(config)?, tls(config, options)?);
    let links = cluster::links(settings, &Identity::load(&settings.certificates, false)?).await?;
    let gateway = Gateway::new(links, domain(config, options), config.max_json_bytes, None).await;
    let listener = match options.listen.or(config.listen) {
        Some(address) => port::listen(address).map_err(|error| cannot_listen(address, &error))?,
        None => cluster::listen_everywhere(DEFAULT_ADDRESS.port())?,
    };
    cluster::serve_probes(settings, None)?;
    tracing::info!(pid = std::process::id(), "listening");
    let connections = Connections::default();
    tokio::select! {
    () = connections.serve_tcp(listener, tls, Arc::new(gateway)) => {}
    () = endings.next() => {}
    }
    endings.drain(&connections, config).await;
    Ok(())
}

async fn stop(control: &Control, outgoing: assembly::Outgoing, data_dir: DataDir) {
    control.shut_down().await;
    let _ = tokio::time::timeout(LAST_WORDS, outgoing.flush()).await;
    tracing::info!("stopped");
    // Threads may still be at work, so the lock lasts until the process ends.
    std::mem::forget(data_dir);
}

fn tls(config: &Config, options: &Options) -> Result<Option<TlsAcceptor>> {
    match (options.tls_cert.as_ref().or(config.tls_cert.as_ref()), options.tls_key.as_ref().or(config.tls_key.as_ref()))
    {
        (Some(certificate), Some(key)) => port::load_tls(certificate, key).map(Some),
        (None, None) => Ok(None),
        _ => Err(Error::invalid("TLS needs both a certificate and its key", "give --tls-cert and --tls-key")),
    }
}

fn domain(config: &Config, options: &Options) -> Domain {
    options.domain.clone().unwrap_or_else(|| config.domain.clone())
}

fn doors(config: &Config, options: &Options, control: &Control, port: &Arc<Port>, data_dir: &DataDir) -> Arc<Doors> {
    let (control, port, e2b_templates) = (control.clone(), port.clone(), config.e2b.templates.clone());
    let previews = Previews { control, domain: domain(config, options), port, e2b_templates };
    Doors::new(previews, data_dir.path(), config.max_json_bytes).into()
}

fn cannot_listen(address: SocketAddr, error: &std::io::Error) -> Error {
    Error::invalid(format!("cannot listen on {address}: {error}"), "choose another with --listen")
}

fn start_logging(config: &Config) {
    let logs =
        tracing_subscriber::fmt().with_writer(std::io::stderr).with_max_level(config.log_level).with_target(false);
    // A full disk must not bring the server down by way of its log.
    let logs = logs.log_internal_errors(false);
    let _ = match config.log_format {
        LogFormat::Json => logs.json().flatten_event(true).try_init(),
        LogFormat::Text => logs.try_init(),
    };
}

/// Gives the server's URL. Opens no port while there is no key to guard it.
async fn open_port(control: &Control, port: &Port, asked: Option<SocketAddr>) -> Result<Option<String>> {
    let hint = "set STOCKADE_API_KEY to `stk_` and 32 or more random hex digits, or run `stockade key create` first";
    match (control.has_any_key().await?, asked) {
        (false, Some(address)) => Err(Error::invalid(format!("will not listen on {address} without a key"), hint)),
        (false, None) => {
            tracing::warn!(hint, "there is no key, so only the local socket is served");
            Ok(None)
        }
        (true, asked) => {
            let address = asked.unwrap_or(DEFAULT_ADDRESS);
            port.open(address).map(Some).map_err(|error| cannot_listen(address, &error))
        }
    }
}

/// Returns once there has been no client, sandbox or signed URL to look after for `linger`, or the data directory is gone.
async fn until_unused(control: &Control, port: &Port, connections: &Connections, data_dir: &DataDir, linger: Duration) {
    let mut last_use = std::time::Instant::now();
    let mut seen = connections.total();
    while data_dir.exists() {
        tokio::time::sleep(Duration::from_millis(250)).await;
        let has_work = control.has_work().await.unwrap_or(true);
        if has_work || port.is_needed() || connections.open() > 0 || connections.total() != seen {
            (last_use, seen) = (std::time::Instant::now(), connections.total());
        } else if last_use.elapsed() >= linger {
            return;
        }
    }
}
