//! The server: front doors that only translate, over `control`. Internal.
#![forbid(unsafe_code)]

mod audit_webhook;
mod config;
mod dashboard;
mod data_dir;
mod e2b;
mod keys;
mod listen;
mod mcp;
mod metrics;
mod outside;
mod port;
mod preview;
mod rest;
mod restore;
mod telemetry;
mod webhook;

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

pub use config::Pin;
use config::{Config, LogFormat};
use data_dir::DataDir;
use futures_util::future::OptionFuture;
use listen::Connections;
pub use outside::is_network_variable;
use port::Port;
pub use preview::Domain;
use preview::Previews;
pub use restore::restore;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use stockade_api::{ApiKey, Code, Error, Result};
use stockade_control::{AuditSettings, Control, Issuer, Vault};
use stockade_store::Store;
use stockade_worker::LocalWorker;
pub use stockade_worker::{
    Authority, Check, ENGINE_ARGUMENT, Kernel, KernelFiles, SPAWNER_ARGUMENT, Verdict, diagnose, diagnose_tiers,
    engine_main, install_isolate, install_tier, leave_caller, mend, spawner_main,
};
use telemetry::Telemetry;
use tokio::signal::unix::{SignalKind, signal};
use webhook::Webhook;

const DEFAULT_ADDRESS: SocketAddr = SocketAddr::new(std::net::IpAddr::V4(std::net::Ipv4Addr::LOCALHOST), 7700);

/// How long a server that is ending waits for its collector and its audit webhook.
const LAST_WORDS: Duration = Duration::from_secs(2);

/// Each of these that is given wins over the configuration file.
pub struct Options {
    pub data_dir: PathBuf,
    pub config: Option<PathBuf>,
    pub listen: Option<SocketAddr>,
    pub pool: Option<usize>,
    /// These add to the file's.
    pub resolve: Vec<Pin>,
    pub upstream_ca: Vec<PathBuf>,
    pub upstream_proxy: Option<String>,
    pub domain: Option<Domain>,
    pub tls_cert: Option<PathBuf>,
    pub tls_key: Option<PathBuf>,
    pub admin_key: Option<ApiKey>,
    pub allow_emulation: bool,
    /// Serve the local socket only, and end when there is nothing to do.
    pub on_demand: bool,
}

/// Serves until a signal ends it. Sandboxes keep running. The process must have no child yet.
pub async fn serve(options: Options) -> Result<()> {
    let config = Config::load(options.config.as_deref(), &options.data_dir)?;
    start_logging(&config);
    // Each sandbox takes five descriptors.
    let files = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: files, maximum: files });
    let listen_for = |kind| signal(kind).map_err(Error::internal);
    let (mut terminate, mut interrupt) = (listen_for(SignalKind::terminate())?, listen_for(SignalKind::interrupt())?);
    let mut give_way = listen_for(SignalKind::user_defined1())?;

    let tls = match (
        options.tls_cert.as_ref().or(config.tls_cert.as_ref()),
        options.tls_key.as_ref().or(config.tls_key.as_ref()),
    ) {
        (Some(certificate), Some(key)) => Some(port::load_tls(certificate, key)?),
        (None, None) => None,
        _ => return Err(Error::invalid("TLS needs both a certificate and its key", "give --tls-cert and --tls-key")),
    };
    let data_dir = DataDir::claim(&options.data_dir, options.on_demand)?;
    // A token that is asked for before the port is settled must not open another.
    let settled_port = Arc::new(OnceLock::new());
    let (control, outgoing) =
        start_control(data_dir.path(), &config, &options, issuer(&config, settled_port.clone())).await?;
    let (port, listener) = Port::new(data_dir.path(), tls);
    let domain = options.domain.clone().unwrap_or_else(|| config.domain.clone());
    let previews = Arc::new(Previews {
        control: control.clone(),
        domain,
        port: port.clone(),
        e2b_templates: config.e2b.templates.clone(),
    });
    let e2b = e2b::Routers::new(previews.clone(), config.max_json_bytes);
    let mcp = Arc::new(mcp::Sessions::new(control.clone(), data_dir.path(), config.max_json_bytes));
    let rest = rest::router(control.clone(), previews.clone(), config.max_json_bytes)
        .merge(mcp.router())
        .merge(dashboard::router(control.clone(), port.clone()));
    let connections = Connections::new(rest, e2b, previews);
    let served = async {
        let url =
            if options.on_demand { None } else { open_port(&control, &port, options.listen.or(config.listen)).await? };
        if url.is_none() {
            port.reopen();
        }
        settled_port.get_or_init(|| port.clone());
        let local = data_dir.bind()?;
        tracing::info!(url, data_dir = %data_dir.path().display(), pid = std::process::id(), "listening");
        tokio::select! {
            () = connections.serve_local(local) => {}
            () = connections.serve_tcp(listener, port.tls.clone()) => {}
            () = until_unused(&control, &port, &connections, &data_dir, config.linger), if options.on_demand => {}
            () = async { while give_way.recv().await.is_some() && connections.open() > 0 {} }, if options.on_demand => {}
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
        data_dir.unbind();
        Ok(())
    };
    let served = served.await;
    tokio::select! {
    () = connections.drain() => {}
    () = tokio::time::sleep(config.drain) => tracing::warn!(open = connections.open(), "cutting connections"),
    _ = terminate.recv() => {}
    _ = interrupt.recv() => {}
    }
    control.shut_down().await;
    let _ = tokio::time::timeout(LAST_WORDS, outgoing.flush()).await;
    tracing::info!("stopped");
    // Threads may still be at work, so the lock lasts until the process ends.
    std::mem::forget(data_dir);
    served
}

/// What the server sends elsewhere in the background.
struct Outgoing {
    telemetry: Option<Telemetry>,
    delivery: Option<audit_webhook::Delivery>,
}

impl Outgoing {
    async fn flush(self) {
        tokio::join!(
            OptionFuture::from(self.telemetry.map(Telemetry::flush)),
            OptionFuture::from(self.delivery.map(|it| it.flush()))
        );
    }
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

fn issuer(config: &Config, port: Arc<OnceLock<Arc<Port>>>) -> Issuer {
    let configured = config.issuer.clone();
    Arc::new(move |until| match (&configured, port.get()) {
        (Some(url), _) => Ok(url.clone()),
        (None, Some(port)) => port.url_until(until),
        (None, None) => Err(Error::new(Code::Unreachable, "the server is still starting", "try again")),
    })
}

async fn start_control(
    data_dir: &Path,
    config: &Config,
    options: &Options,
    issuer: Issuer,
) -> Result<(Control, Outgoing)> {
    let (outside, webhook) =
        (Arc::new(outside::configure(config, options)?), Webhook::configure(&config.webhook, "webhook")?);
    let audit_webhook = Webhook::configure(&config.audit.webhook, "audit.webhook")?;
    let (telemetry, spans) = Telemetry::start(&config.telemetry, outside.clone())?.unzip();
    let (store, keys) = (Store::open(data_dir)?, keys::Keys::new(data_dir, config));
    let sealing_key = keys.sealing()?;
    let vault = Vault::new(&sealing_key);
    let worker = stockade_worker::Settings {
        pool: options.pool.unwrap_or(config.pool).min(config.max_sandboxes),
        pool_limits: config.limits,
        max_running: config.max_sandboxes,
        max_waiting: config.max_waiting_creates,
        headroom_mib: config.headroom_mib,
        process_output_bytes: config.process_output_bytes,
        sandbox_output_bytes: config.sandbox_output_bytes,
        outside: outside.clone(),
        images: outside::images(config, options, &outside),
        gpus: stockade_worker::GpuSettings {
            devices: config.gpus.devices.clone(),
            spec_dirs: config.gpus.spec_dirs.clone(),
        },
        authority: keys.authority(&vault)?,
        allows_emulation: options.allow_emulation || config.allow_emulation,
    };
    let settings = stockade_control::Settings {
        admin_key: options.admin_key.clone(),
        default_limits: config.limits,
        default_tier: config.default_tier,
        max_limits: config.max_limits,
        default_idle_s: config.idle.as_secs(),
        keep_operations: config.keep_operations,
        port_wait: config.port_wait,
        approval_timeout: config.approvals.timeout,
        webhook_key: webhook.as_ref().map(|webhook| webhook.key.clone()),
        issuer,
        image_cache_bytes: config.images.cache_bytes,
        audit: AuditSettings {
            dir: data_dir.join("audit"),
            signing_key: keys.signing(&vault)?,
            rotate_at: config.audit.rotate_at,
        },
        key_files: Arc::new(keys),
        rates: config.rates.clone(),
        spans,
    };
    let worker = Arc::new(LocalWorker::open(data_dir, worker)?);
    let control = Control::start(store, worker, settings, &sealing_key).await?;
    if let Some(webhook) = webhook {
        webhook.start(control.clone(), outside.clone()).await?;
    }
    let delivery = audit_webhook.map(|webhook| audit_webhook::start(webhook, control.clone(), outside));
    Ok((control, Outgoing { telemetry, delivery }))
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
            let failed =
                |error| Error::invalid(format!("cannot listen on {address}: {error}"), "choose another with --listen");
            port.open(address).map(Some).map_err(failed)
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
