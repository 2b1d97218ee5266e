//! The hosts of `site.js`, on every loopback address. For use inside [`super::in_own_namespaces`].
//!
//! | Port | Speaks |
//! |---|---|
//! | 80 | HTTP/1.1 |
//! | 443 | TLS under the test's CA, with HTTP/2 and HTTP/1.1 |
//! | 8443 | The same TLS, with HTTP/1.1 and WebSocket |
//! | 9443 | TLS with a certificate that nobody trusts |
//! | 3128 | An upstream proxy |

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::PathBuf;
use std::process::{Child, Stdio};

use serde_json::Value;

use super::{Stockade, success};

/// Pins the site's names, and trusts its CA.
pub const SITE_CONFIG: &str = r#"pool = 1
upstream_ca = "../ca.pem"
resolve = ["a.test=127.0.0.1", "b.test=127.0.0.1", "x.y.wild.test=127.0.0.1", "six.test=::1"]
"#;

const CERTIFICATES: &str = r#"
    make() { name=$1; shift; openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj "/CN=$name" -keyout $name.key -out $name.pem "$@"; }
    leaf="-addext basicConstraints=CA:FALSE -addext subjectAltName=DNS:a.test,DNS:b.test,DNS:six.test,DNS:api.openai.com,DNS:*.y.wild.test"
    make ca -addext keyUsage=keyCertSign; make site -CA ca.pem -CAkey ca.key $leaf; make stranger $leaf"#;

/// Python that opens a WebSocket with its argument as `Authorization`. It prints the status, the first frame, and how
/// many bytes came back.
pub const WEBSOCKET: &str = r#"
import socket, ssl, sys
s = ssl.create_default_context().wrap_socket(socket.create_connection(('a.test', 8443)), server_hostname='a.test')
s.sendall(f'GET / HTTP/1.1\r\nHost: a.test:8443\r\nConnection: Upgrade\r\nUpgrade: websocket\r\nAuthorization: {sys.argv[1]}\r\n\r\n'.encode())
f = s.makefile('rb'); status = f.readline().split()[1].decode()
while f.readline().strip(): pass
first = f.read(f.read(2)[1]).decode(); s.sendall(bytes(100000))
print(status, first, len(f.read(100000)))"#;

/// Its process, its log, and how much of that has been read.
pub struct Site(Child, PathBuf, std::sync::Mutex<usize>);

impl Site {
    /// Serves the test's folder, where it puts a file `page`.
    pub fn start(stockade: &Stockade) -> Self {
        success(stockade.program("sh").args(["-efc", CERTIFICATES]).output().unwrap());
        fs::write(stockade.path("page"), "hello\n").and(fs::write(stockade.path("requests.log"), "")).unwrap();
        let mut node = stockade.program("/usr/bin/node");
        let mut site =
            node.args(["-e", include_str!("site.js")]).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        assert_eq!(BufReader::new(site.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap(), 1);
        Self(site, stockade.path("requests.log"), Default::default())
    }

    /// With a running server, whose configuration has `more` too.
    pub fn with_server(more: &str) -> (Stockade, Self) {
        let stockade = Stockade::new();
        let site = Self::start(&stockade);
        stockade.configure(&format!("{SITE_CONFIG}{more}"));
        stockade.ok(&["ls"]);
        (stockade, site)
    }

    /// Those that have arrived since the last call: `port`, `method`, `url`, `version`, `headers` and `body`.
    pub fn requests(&self) -> Vec<Value> {
        let (mut read, log) = (self.2.lock().unwrap(), fs::read(&self.1).unwrap());
        let whole = log.iter().rposition(|byte| *byte == b'\n').map_or(0, |at| at + 1);
        let log = super::text(&log[std::mem::replace(&mut *read, whole)..whole]);
        log.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// The same, each as `METHOD URL`.
    pub fn lines(&self) -> Vec<String> {
        self.requests()
            .iter()
            .map(|it| format!("{} {}", it["method"].as_str().unwrap(), it["url"].as_str().unwrap()))
            .collect()
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

impl Stockade {
    #[track_caller]
    pub fn set_secret(&self, name: &str, value: &str, options: &[&str]) {
        success(self.with_input(&[&["secret", "set", name], options].concat(), format!("{value}\n").as_bytes()));
    }

    /// The header that presents a new key, which may use the `host` template.
    #[track_caller]
    pub fn key_header(&self, options: &[&str]) -> String {
        format!(
            "Authorization: Bearer {}",
            self.ok(&[&["key", "create", "--allow-host-template"], options].concat()).trim()
        )
    }
    #[track_caller]
    pub fn create_under(&self, policy: &str, options: &[&str]) -> String {
        fs::write(self.path("policy.toml"), policy).unwrap();
        self.create(&[&["--policy-file", "policy.toml"], options].concat())
    }
}
