//! Puts the store, the worker and control together, from the configuration.

use std::path::Path;
use std::sync::{Arc, OnceLock};

use futures_util::future::OptionFuture;
use stockade_api::{Code, Error, Result};
use stockade_control::{AuditSettings, Control, Issuer, Vault};
use stockade_store::Store;
use stockade_worker::{AUTHORITY_FILE, Authority, LocalWorker, Outside};

use crate::cluster::Joining;
use crate::config::Config;
use crate::keys::{self, Keys};
use crate::port::Port;
use crate::telemetry::Telemetry;
use crate::webhook::Webhook;
use crate::{Options, audit_webhook, outside};

/// What the server sends elsewhere in the background.
pub struct Outgoing {
    telemetry: Option<Telemetry>,
    delivery: Option<audit_webhook::Delivery>,
}

impl Outgoing {
    pub async fn flush(self) {
        tokio::join!(
            OptionFuture::from(self.telemetry.map(Telemetry::flush)),
            OptionFuture::from(self.delivery.map(|it| it.flush()))
        );
    }
}

pub fn issuer(config: &Config, port: Arc<OnceLock<Arc<Port>>>) -> Issuer {
    let configured = config.issuer.clone();
    Arc::new(move |until| match (&configured, port.get()) {
        (Some(url), _) => Ok(url.clone()),
        (None, Some(port)) => port.url_until(until),
        (None, None) => Err(Error::new(Code::Unreachable, "the server is still starting", "try again")),
    })
}

pub fn worker_settings(
    config: &Config,
    options: &Options,
    outside: Arc<Outside>,
    authority: Authority,
) -> stockade_worker::Settings {
    stockade_worker::Settings {
        pool: options.pool.unwrap_or(config.pool).min(config.max_sandboxes),
        pool_limits: config.limits,
        max_running: config.max_sandboxes,
        max_waiting: config.max_waiting_creates,
        headroom_mib: config.headroom_mib,
        process_output_bytes: config.process_output_bytes,
        sandbox_output_bytes: config.sandbox_output_bytes,
        images: outside::images(config, options, &outside),
        outside,
        gpus: stockade_worker::GpuSettings {
            devices: config.gpus.devices.clone(),
            spec_dirs: config.gpus.spec_dirs.clone(),
        },
        authority,
        allows_emulation: options.allow_emulation || config.allow_emulation,
        depot: None,
    }
}

pub fn control_settings(
    data_dir: &Path,
    config: &Config,
    options: &Options,
    issuer: Issuer,
    signing_key: [u8; 32],
) -> stockade_control::Settings {
    stockade_control::Settings {
        admin_key: options.admin_key.clone(),
        default_limits: config.limits,
        default_tier: config.default_tier,
        max_limits: config.max_limits,
        default_idle_s: config.idle.as_secs(),
        keep_operations: config.keep_operations,
        port_wait: config.port_wait,
        approval_timeout: config.approvals.timeout,
        webhook_key: None,
        issuer,
        image_cache_bytes: config.images.cache_bytes,
        audit: AuditSettings { dir: data_dir.join("audit"), signing_key, rotate_at: config.audit.rotate_at },
        key_files: Arc::new(Keys::new(data_dir, config)),
        rates: config.rates.clone(),
        spans: None,
        cluster: None,
    }
}

pub async fn start_control(
    data_dir: &Path,
    config: &Config,
    options: &Options,
    issuer: Issuer,
    joining: Option<&Joining>,
) -> Result<(Control, Outgoing)> {
    let (outside, webhook) =
        (Arc::new(outside::configure(config, options)?), Webhook::configure(&config.webhook, "webhook")?);
    let audit_webhook = Webhook::configure(&config.audit.webhook, "audit.webhook")?;
    let (telemetry, spans) = Telemetry::start(&config.telemetry, outside.clone())?.unzip();
    let store = joining.map_or_else(|| Store::open(data_dir), |it| Ok(it.store.clone()))?;
    let files = Keys::new(data_dir, config);
    let sealing_key = files.sealing()?;
    let vault = Vault::new(&sealing_key);
    if let Some(Joining { keys, .. }) = joining {
        keys::write(&data_dir.join(AUTHORITY_FILE), keys.authority_pem.as_bytes())
            .map_err(|error| Error::data_io("keep the certificate authority", &error))?;
    }
    let worker = stockade_worker::Settings {
        depot: joining.map(|it| it.membership.depot.sealed(it.keys.depot)),
        ..worker_settings(config, options, outside.clone(), files.authority(&vault)?)
    };
    let signing_key = joining.map_or_else(|| files.signing(&vault), |it| Ok(it.keys.signing))?;
    let settings = stockade_control::Settings {
        webhook_key: webhook.as_ref().map(|webhook| webhook.key.clone()),
        spans,
        cluster: joining.map(|it| it.membership.clone()),
        ..control_settings(data_dir, config, options, issuer, signing_key)
    };
    let worker = Arc::new(LocalWorker::open(data_dir, worker)?);
    let control = Control::start(store, worker, settings, &sealing_key).await?;
    if let Some(webhook) = webhook {
        webhook.start(control.clone(), outside.clone()).await?;
    }
    let delivery = audit_webhook.map(|webhook| audit_webhook::start(webhook, control.clone(), outside));
    Ok((control, Outgoing { telemetry, delivery }))
}
