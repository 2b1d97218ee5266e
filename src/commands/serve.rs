use std::net::SocketAddr;
use std::path::PathBuf;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use stockade_api::{ApiKey, Error, Result};
use stockade_server::{Domain, Options, Pin, Role, leave_caller, serve};

use crate::{connect, print};

/// Each sandbox takes seven.
const EXPECTED_DESCRIPTORS: u64 = 8192;

#[derive(clap::Args)]
pub struct Args {
    /// Be this part of a cluster on Kubernetes, which [cluster] in the configuration describes
    #[arg(long, value_parser = ["gateway", "worker"])]
    role: Option<String>,
    /// The address for REST and previews. It needs a key [default: 127.0.0.1:7700, once there is a key]
    #[arg(long, value_name = "IP:PORT")]
    listen: Option<SocketAddr>,
    /// Where all state is kept [default: STOCKADE_DATA_DIR]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,
    /// A TOML file of settings [default: config.toml in the data directory, if it is there]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// How many sandboxes to keep started, each for one use [default: 4]
    #[arg(long, value_name = "N")]
    pool: Option<usize>,
    /// Serve TLS with this certificate chain, in PEM
    #[arg(long, value_name = "FILE")]
    tls_cert: Option<PathBuf>,
    /// The certificate's private key, in PEM
    #[arg(long, value_name = "FILE")]
    tls_key: Option<PathBuf>,
    /// Previews are at PORT-ID.DOMAIN. Behind a proxy, give its scheme too: https://DOMAIN [default: localhost]
    #[arg(long)]
    domain: Option<Domain>,
    /// Send sandboxes' allowed connections for this name to this address, even a private one; may be repeated
    #[arg(long, value_name = "NAME=IP")]
    resolve: Vec<Pin>,
    /// Also trust this certificate authority, in PEM, in the proxy and in sandboxes; may be repeated
    #[arg(long, value_name = "FILE")]
    upstream_ca: Vec<PathBuf>,
    /// Go out through this HTTP proxy [default: https_proxy and http_proxy, less no_proxy]
    #[arg(long, value_name = "URL")]
    upstream_proxy: Option<String>,
    /// Run the microvm tier where KVM does not work. For tests: emulation is no security boundary
    #[arg(long)]
    allow_emulation: bool,
    /// How a client starts its local server. Not a public flag.
    #[arg(long, hide = true)]
    on_demand: bool,
}

impl Args {
    pub fn execute(self) -> Result<()> {
        let Self {
            role,
            listen,
            data_dir,
            config,
            pool,
            tls_cert,
            tls_key,
            domain,
            resolve,
            upstream_ca,
            upstream_proxy,
            allow_emulation,
            on_demand,
        } = self;
        if on_demand {
            leave_caller();
        }
        let bad_key = || {
            let hint = r#"make one with: export STOCKADE_API_KEY="stk_$(openssl rand -hex 24)""#;
            Error::invalid("STOCKADE_API_KEY is not `stk_` and at least 16 lowercase hex digits", hint)
        };
        let admin_key = connect::variable("STOCKADE_API_KEY").map(|key| ApiKey::parse(key.trim()).ok_or_else(bad_key));
        let data_dir = data_dir.map_or_else(connect::data_dir, Ok)?;
        let options = Options {
            role: role.map(|name| if name == "worker" { Role::Worker } else { Role::Gateway }),
            data_dir,
            config,
            listen,
            pool,
            resolve,
            upstream_ca,
            upstream_proxy,
            domain,
            tls_cert,
            tls_key,
            admin_key: admin_key.transpose()?,
            allow_emulation,
            on_demand,
        };
        make_room_for_descriptors();
        let mut threads = tokio::runtime::Builder::new_multi_thread();
        // A build's step is a run inside a create, which in a debug build needs more than the usual 2 MiB.
        threads.thread_stack_size(8 << 20);
        let served = super::block_on(threads, serve(options));
        if let Some(error) = served.as_ref().err().filter(|_| on_demand) {
            print::json(error)?;
        }
        served
    }
}

/// Once there are threads, the kernel takes ten milliseconds each time that it doubles the table. It never shrinks.
fn make_room_for_descriptors() {
    let most = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most });
    let highest = EXPECTED_DESCRIPTORS.min(most.unwrap_or(u64::MAX)).saturating_sub(1);
    let _ = rustix::io::fcntl_dupfd_cloexec(std::io::stderr(), highest as i32);
}
