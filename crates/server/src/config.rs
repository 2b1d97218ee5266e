//! The TOML configuration. An unknown key is an error.

use std::collections::BTreeMap;
use std::net::{IpAddr, SocketAddr};
use std::path::{Path, PathBuf};
use std::time::Duration;

use serde::de::Error as _;
use serde::{Deserialize, Deserializer};
use stockade_api::units::{parse_bytes, parse_duration, parse_mib};
use stockade_api::{Error, Limits, LimitsRequest, Rates, Result};
use stockade_policy::Host;
use tracing::Level;

use crate::preview::Domain;

/// Read from the data directory when no file is named, so that it also configures a server started on demand.
const DEFAULT_FILE: &str = "config.toml";
const MAX_COUNT: usize = 1 << 20;
/// A worker has half of it to find out that it is cut off, and the other half to hold its sandboxes still.
const LEAST_GRACE: Duration = Duration::from_secs(5);

#[derive(Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub listen: Option<SocketAddr>,
    /// Relative to the configuration file.
    pub tls_cert: Option<PathBuf>,
    pub tls_key: Option<PathBuf>,
    pub sealing_key: Option<PathBuf>,
    pub upstream_ca: Option<PathBuf>,
    pub upstream_proxy: Option<String>,
    pub no_proxy: Option<String>,
    pub resolve: Vec<Pin>,
    #[serde(deserialize_with = "url")]
    pub issuer: Option<String>,
    pub approvals: Approvals,
    pub cluster: Option<Cluster>,
    pub webhook: Webhook,
    pub images: Images,
    pub gpus: Gpus,
    pub e2b: E2b,
    pub audit: Audit,
    pub telemetry: Telemetry,
    pub rates: Rates,
    pub allow_emulation: bool,
    pub default_tier: Option<stockade_api::Tier>,
    #[serde(deserialize_with = "domain")]
    pub domain: Domain,
    #[serde(deserialize_with = "duration")]
    pub port_wait: Duration,
    #[serde(rename = "max_process_output", deserialize_with = "bytes")]
    pub process_output_bytes: u64,
    #[serde(rename = "max_sandbox_output", deserialize_with = "bytes")]
    pub sandbox_output_bytes: u64,
    #[serde(deserialize_with = "count")]
    pub pool: usize,
    #[serde(deserialize_with = "count")]
    pub max_sandboxes: usize,
    #[serde(deserialize_with = "count")]
    pub max_waiting_creates: usize,
    #[serde(rename = "max_json_body", deserialize_with = "bytes")]
    pub max_json_bytes: u64,
    #[serde(rename = "disk_headroom", deserialize_with = "mib")]
    pub headroom_mib: u64,
    #[serde(deserialize_with = "duration")]
    pub idle: Duration,
    #[serde(deserialize_with = "duration")]
    pub linger: Duration,
    #[serde(deserialize_with = "duration")]
    pub drain: Duration,
    #[serde(deserialize_with = "duration")]
    pub keep_operations: Duration,
    pub log_format: LogFormat,
    #[serde(deserialize_with = "level")]
    pub log_level: Level,
    #[serde(deserialize_with = "limits_or_defaults")]
    pub limits: Limits,
    #[serde(deserialize_with = "limits")]
    pub max_limits: LimitsRequest,
}

#[derive(Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Approvals {
    #[serde(deserialize_with = "duration")]
    pub timeout: Duration,
}

#[derive(Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Cluster {
    /// Where clients reach the gateways.
    #[serde(deserialize_with = "url")]
    pub url: Option<String>,
    pub storage: Option<String>,
    /// The label selector of their pods.
    pub workers: String,
    pub certificates: PathBuf,
    pub service_account: PathBuf,
    pub database_ca: Option<PathBuf>,
    #[serde(deserialize_with = "count")]
    pub connections: usize,
    #[serde(deserialize_with = "duration")]
    pub grace: Duration,
    pub worker_port: u16,
    pub probe_port: u16,
}

impl Default for Cluster {
    fn default() -> Self {
        Self {
            url: None,
            storage: None,
            workers: "app.kubernetes.io/name=stockade,app.kubernetes.io/component=worker".into(),
            certificates: "/etc/stockade/certificates".into(),
            service_account: "/var/run/secrets/kubernetes.io/serviceaccount".into(),
            database_ca: None,
            connections: 8,
            grace: Duration::from_secs(30),
            worker_port: 7701,
            probe_port: 7702,
        }
    }
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Webhook {
    pub url: Option<String>,
    pub secret: Option<String>,
}

#[derive(Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Images {
    #[serde(rename = "cache", deserialize_with = "bytes")]
    pub cache_bytes: u64,
    #[serde(rename = "max_size", deserialize_with = "bytes")]
    pub max_bytes: u64,
    pub max_entries: u64,
    pub mirrors: BTreeMap<String, Vec<String>>,
    pub plain_http: Vec<String>,
}

#[derive(Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Gpus {
    pub devices: Vec<String>,
    pub spec_dirs: Vec<PathBuf>,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct E2b {
    pub templates: BTreeMap<String, String>,
}

#[derive(Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Audit {
    #[serde(deserialize_with = "bytes")]
    pub rotate_at: u64,
    pub signing_key: Option<PathBuf>,
    pub webhook: Webhook,
}

#[derive(Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Telemetry {
    pub endpoint: Option<String>,
    pub headers: BTreeMap<String, String>,
}

impl Default for Audit {
    fn default() -> Self {
        Self { rotate_at: 64 << 20, signing_key: None, webhook: Webhook::default() }
    }
}

impl Default for Gpus {
    fn default() -> Self {
        Self { devices: Vec::new(), spec_dirs: vec!["/etc/cdi".into(), "/var/run/cdi".into()] }
    }
}

impl Default for Images {
    fn default() -> Self {
        let (mirrors, plain_http) = Default::default();
        Self { cache_bytes: 50 << 30, max_bytes: 32 << 30, max_entries: 2_000_000, mirrors, plain_http }
    }
}

impl Default for Approvals {
    fn default() -> Self {
        Self { timeout: Duration::from_secs(300) }
    }
}

#[derive(Debug, PartialEq, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum LogFormat {
    Json,
    Text,
}

/// `NAME=ADDRESS`.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct Pin(pub(crate) Host, pub(crate) IpAddr);

impl std::str::FromStr for Pin {
    type Err = String;

    fn from_str(text: &str) -> std::result::Result<Self, String> {
        let pair = text
            .split_once('=')
            .and_then(|(name, address)| Some((name.trim().parse().ok()?, address.trim().parse().ok()?)));
        let pin = pair.filter(|(name, _)| matches!(name, Host::Name(_))).map(|(name, address)| Self(name, address));
        pin.ok_or(format!("`{text}` is not a name and an address, such as db.internal=10.0.0.5"))
    }
}

impl TryFrom<String> for Pin {
    type Error = String;

    fn try_from(text: String) -> std::result::Result<Self, String> {
        text.parse()
    }
}

impl Default for Config {
    fn default() -> Self {
        use std::io::IsTerminal;
        Self {
            listen: None,
            tls_cert: None,
            tls_key: None,
            sealing_key: None,
            upstream_ca: None,
            upstream_proxy: None,
            no_proxy: None,
            resolve: Vec::new(),
            issuer: None,
            approvals: Approvals::default(),
            cluster: None,
            webhook: Webhook::default(),
            images: Images::default(),
            gpus: Gpus::default(),
            e2b: E2b::default(),
            audit: Audit::default(),
            telemetry: Telemetry::default(),
            rates: Rates::default(),
            allow_emulation: false,
            default_tier: None,
            domain: Domain::default(),
            port_wait: Duration::from_secs(5),
            process_output_bytes: 64 << 20,
            sandbox_output_bytes: 256 << 20,
            pool: 4,
            max_sandboxes: 2000,
            max_waiting_creates: 1024,
            max_json_bytes: 8 << 20,
            headroom_mib: 256,
            idle: Duration::from_secs(15 * 60),
            linger: Duration::from_secs(30),
            drain: Duration::from_secs(10),
            keep_operations: Duration::from_secs(7 * 24 * 3600),
            log_format: if std::io::stderr().is_terminal() { LogFormat::Text } else { LogFormat::Json },
            log_level: Level::INFO,
            limits: Limits::default(),
            max_limits: LimitsRequest::default(),
        }
    }
}

impl Config {
    pub fn load(named: Option<&Path>, data_dir: &Path) -> Result<Self> {
        let path = named.map_or_else(|| data_dir.join(DEFAULT_FILE), Into::into);
        let failed = |why: &dyn std::fmt::Display| {
            let message = format!("cannot use {}: {}", path.display(), why.to_string().trim_end());
            Error::invalid(message, "save it as UTF-8 TOML; docs/server.md lists the keys")
        };
        match std::fs::read_to_string(&path) {
            Err(_) if named.is_none() && !path.exists() => Ok(Self::default()),
            Err(error) => Err(failed(&error)),
            Ok(text) => {
                let config = Self::parse(&text).map_err(|error| failed(&error))?;
                let beside = |file: Option<PathBuf>| file.map(|file| path.with_file_name(".").join(file));
                Ok(Self {
                    tls_cert: beside(config.tls_cert),
                    tls_key: beside(config.tls_key),
                    sealing_key: beside(config.sealing_key),
                    audit: Audit { signing_key: beside(config.audit.signing_key), ..config.audit },
                    upstream_ca: beside(config.upstream_ca),
                    cluster: config.cluster.map(|it| Cluster {
                        certificates: path.with_file_name(".").join(it.certificates),
                        service_account: path.with_file_name(".").join(it.service_account),
                        database_ca: beside(it.database_ca),
                        ..it
                    }),
                    gpus: Gpus {
                        spec_dirs: config.gpus.spec_dirs.into_iter().map(Some).flat_map(beside).collect(),
                        ..config.gpus
                    },
                    ..config
                })
            }
        }
    }

    fn parse(text: &str) -> std::result::Result<Self, String> {
        let config: Self = toml::from_str(text).map_err(|error| {
            // The line itself is not shown, since it may hold a password.
            let line =
                1 + text.bytes().take(error.span().unwrap_or_default().start).filter(|byte| *byte == b'\n').count();
            let key = text.lines().nth(line - 1).and_then(|line| line.split_once('=')).map(|(key, _)| key.trim());
            let key = key.filter(|key| key.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'_'));
            format!("line {line}{}: {}", key.map_or(String::new(), |key| format!(", `{key}`")), error.message())
        })?;
        match &config.cluster {
            _ if config.idle.as_secs() == 0 => Err("`idle` is under one second".into()),
            Some(it) if it.grace < LEAST_GRACE => Err(format!("`grace` is under {} seconds", LEAST_GRACE.as_secs())),
            Some(it) if it.workers.trim().is_empty() => Err("`workers` selects every pod".into()),
            _ => Ok(config),
        }
    }
}

type Parsed<'de, D, T> = std::result::Result<T, <D as Deserializer<'de>>::Error>;

/// Reads a string or a bare number as the command line would.
fn as_typed<'de, D: Deserializer<'de>, T>(
    from: D,
    parse: fn(&str) -> std::result::Result<T, String>,
) -> Parsed<'de, D, T> {
    let value = toml::Value::deserialize(from)?;
    parse(&value.as_str().map_or_else(|| value.to_string(), String::from)).map_err(D::Error::custom)
}

fn count<'de, D: Deserializer<'de>>(from: D) -> Parsed<'de, D, usize> {
    as_typed(from, |text| {
        text.parse()
            .ok()
            .filter(|count| *count <= MAX_COUNT)
            .ok_or(format!("`{text}` is not a count up to {MAX_COUNT}"))
    })
}

fn bytes<'de, D: Deserializer<'de>>(from: D) -> Parsed<'de, D, u64> {
    as_typed(from, parse_bytes)
}

fn mib<'de, D: Deserializer<'de>>(from: D) -> Parsed<'de, D, u64> {
    as_typed(from, parse_mib)
}

fn some_mib<'de, D: Deserializer<'de>>(from: D) -> Parsed<'de, D, Option<u64>> {
    mib(from).map(Some)
}

fn duration<'de, D: Deserializer<'de>>(from: D) -> Parsed<'de, D, Duration> {
    as_typed(from, parse_duration)
}

fn domain<'de, D: Deserializer<'de>>(from: D) -> Parsed<'de, D, Domain> {
    as_typed(from, str::parse)
}

fn url<'de, D: Deserializer<'de>>(from: D) -> Parsed<'de, D, Option<String>> {
    as_typed(from, |text| {
        let is_web = |url: hyper::Uri| matches!(url.scheme_str(), Some("http" | "https")) && url.query().is_none();
        let url = text.parse().is_ok_and(is_web).then(|| Some(text.trim_end_matches('/').into()));
        url.ok_or(format!("`{text}` is not a URL such as https://stockade.example.com"))
    })
}

fn level<'de, D: Deserializer<'de>>(from: D) -> Parsed<'de, D, Level> {
    as_typed(from, |text| text.parse().map_err(|_| format!("`{text}` is not one of error, warn, info, debug")))
}

fn limits<'de, D: Deserializer<'de>>(from: D) -> Parsed<'de, D, LimitsRequest> {
    #[derive(Default, Deserialize)]
    #[serde(default, deny_unknown_fields)]
    struct Table {
        cpus: Option<f64>,
        #[serde(deserialize_with = "some_mib")]
        memory: Option<u64>,
        #[serde(deserialize_with = "some_mib")]
        disk: Option<u64>,
        pids: Option<u64>,
    }
    let Table { cpus, memory, disk, pids } = Table::deserialize(from)?;
    Ok(LimitsRequest { cpus, memory_mib: memory, disk_mib: disk, pids })
}

fn limits_or_defaults<'de, D: Deserializer<'de>>(from: D) -> Parsed<'de, D, Limits> {
    Ok(limits(from)?.or(Limits::default()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_saved_on_windows_reads_the_same() {
        let text = "idle = \"1h30m\"\nlinger = 5\n[limits]\nmemory = \"1g\"\ncpus = 1\n";
        let config = Config::parse(text).unwrap();
        assert_eq!((config.idle.as_secs(), config.linger.as_secs()), (5400, 5));
        assert_eq!(config.limits, Limits { memory_mib: 1024, cpus: 1.0, ..Limits::default() });
        assert_eq!(Config::parse(&format!("\u{feff}{}", text.replace('\n', "\r\n"))).unwrap(), config);
    }

    #[test]
    fn a_fault_is_named_with_its_line() {
        for (text, cause) in
            [("\npol = 1", "`pool`"), ("[limits]\nmemory = 512", "no unit"), ("\npool = -1", "not a count")]
        {
            let error = Config::parse(text).unwrap_err();
            assert!(error.contains("line 2") && error.contains(cause), "{error}");
        }
    }
}
