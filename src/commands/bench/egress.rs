//! What the way out costs. The same probe reaches a server on the host directly, and from a sandbox.

use serde::Serialize;
use stockade_api::{CreateSandbox, Error, ExecRequest, Result};
use stockade_policy::Host;

use super::probe::{Probed, probe, serve};
use super::samples::Pair;
use super::{PROGRAM, with_this_program};
use crate::print;
use crate::scratch::{PINNED_NAME, Server, delete_all};

/// One download takes only tenths of a second.
const ROUNDS: usize = 11;
/// What a sandbox trusts beside the host's roots.
const TRUSTED_INSIDE: &str = "/etc/stockade/ca.pem";

#[derive(Clone, Copy, PartialEq)]
pub enum Way {
    /// Plain TCP, untouched.
    Through,
    /// TLS that the proxy ends, under a rule by method and path.
    Inspected,
}

#[derive(Serialize)]
pub struct Throughput {
    pub measure: &'static str,
    pub mb_s: f64,
    pub direct_mb_s: f64,
    /// The median of the rounds' ratios.
    pub ratio: f64,
    pub target: f64,
    pub met: bool,
}

/// Gives requests on an open connection, and a download.
pub async fn measure(server: &Server, way: Way, runs: u32, mib: u64) -> Result<(Pair, Throughput)> {
    let (measure, target, scheme, more) = match way {
        Way::Through => ("download, passed through", 0.5, "http", ""),
        Way::Inspected => ("download, inspected", 0.3, "https", "methods = ['GET']\npaths = ['/*']"),
    };
    let trusted = (way == Way::Inspected).then(|| server.authority.certificate_pem());
    let tls =
        trusted.is_some().then(|| server.authority.server_config(&Host::Name(PINNED_NAME.into())).map(Into::into));
    let port = tls.transpose().and_then(serve).map_err(Error::internal)?;
    let (client, url) = (&server.client, format!("{scheme}://{PINNED_NAME}:{port}"));
    let policy = Some(format!("[[network]]\nhost = '{url}'\n{more}"));
    let id = with_this_program(client, &CreateSandbox { policy, ..CreateSandbox::default() }).await?;
    let runs = runs.div_ceil(ROUNDS as u32);
    let command = Some(format!("{PROGRAM} bench --probe {url} --transfer {mib}M --runs {runs}"));
    let request = ExecRequest { command, max_output_bytes: Some(1 << 20), ..ExecRequest::default() };

    let (mut pair, mut rates) = (Pair::default(), Vec::new());
    for _ in 0..ROUNDS {
        let direct = probe(&format!("127.0.0.1:{port}"), trusted.as_ref().map(String::as_bytes), runs, mib)
            .map_err(Error::internal)?;
        let result = client.exec(&id, &request).await?;
        let ours: Probed = serde_json::from_str(&result.stdout).map_err(|_| Error::internal(&result.stderr))?;
        pair.baseline.extend(direct.requests);
        pair.stockade.extend(ours.requests);
        rates.push((ours.mb_s / direct.mb_s, ours.mb_s, direct.mb_s));
    }
    rates.sort_by(|a, b| a.0.total_cmp(&b.0));
    let (ratio, mb_s, direct_mb_s) = rates[ROUNDS / 2];
    delete_all(client)
        .await
        .map(|()| (pair, Throughput { measure, mb_s, direct_mb_s, ratio, target, met: ratio >= target }))
}

/// In the sandbox.
pub fn probe_and_print(url: &str, runs: u32, mib: u64) -> Result<()> {
    let (scheme, address) = url.split_once("://").unwrap_or_default();
    let trusted = (scheme == "https").then(|| std::fs::read(TRUSTED_INSIDE)).transpose();
    let probed = trusted.and_then(|trusted| probe(address, trusted.as_deref(), runs, mib)).map_err(Error::internal)?;
    print::line(serde_json::to_string(&probed).map_err(Error::internal)?)
}
