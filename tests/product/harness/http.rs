//! REST through `curl`.

use std::io::{BufRead, BufReader, Write};
use std::process::{Child, ChildStdout, Command, Stdio};

use serde_json::Value;

use super::{Stockade, text};

pub struct Response {
    /// 0 if no reply came.
    pub status: u16,
    pub headers: String,
    pub body: Vec<u8>,
}

impl Response {
    /// Runs a `curl` that has its URL, with `body` if that is not empty.
    pub fn of(curl: &mut Command, body: &[u8]) -> Self {
        if !body.is_empty() {
            curl.args(["--data-binary", "@-"]);
        }
        let curl = curl.args(["--dump-header", "/dev/stderr", "--write-out", "%{stderr}%{http_code}"]);
        let mut child = curl.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        child.stdin.take().unwrap().write_all(body).unwrap();
        let output = child.wait_with_output().unwrap();
        let headers = text(&output.stderr).to_lowercase();
        Self { status: headers[headers.len() - 3..].parse().unwrap(), headers, body: output.stdout }
    }

    /// The JSON of a reply that must have this status.
    #[track_caller]
    pub fn expect(&self, status: u16) -> Value {
        assert_eq!(self.status, status, "{}", text(&self.body));
        serde_json::from_slice(&self.body).unwrap_or_default()
    }

    /// The message and hint of a reply that must be this error.
    #[track_caller]
    pub fn error(&self, status: u16, code: &str) -> String {
        let error = &self.expect(status)["error"];
        assert_eq!(error["code"], code, "{error}");
        let (message, hint) = (error["message"].as_str().unwrap(), error["hint"].as_str().unwrap());
        assert!(!message.is_empty() && !hint.is_empty());
        format!("{message}; {hint}")
    }
}

/// A reply of JSON lines, read as it comes. Dropping it ends the request.
pub struct Lines(Child, BufReader<ChildStdout>);

impl Lines {
    #[track_caller]
    pub fn next(&mut self) -> Value {
        let mut line = String::new();
        self.1.read_line(&mut line).unwrap();
        serde_json::from_str(&line).unwrap()
    }
}

impl Drop for Lines {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

impl Stockade {
    pub fn lines(&self, method: &str, path: &str, body: &str) -> Lines {
        let mut curl = self.curl(method, path).args(["-d", body]).stdout(Stdio::piped()).spawn().unwrap();
        let lines = BufReader::new(curl.stdout.take().unwrap());
        Lines(curl, lines)
    }
    /// A `curl` for a whole URL, that reads no settings and uses no proxy.
    pub fn curl_url(&self, method: &str, url: &str) -> Command {
        let mut curl = self.program("curl");
        curl.args(["-q", "--silent", "--no-buffer", "--noproxy", "*", "--max-time", "300", "-X", method, url]);
        curl
    }

    /// A `curl` for the local socket. A path that starts with `//` is outside the API's prefix.
    pub fn curl(&self, method: &str, path: &str) -> Command {
        let path = path.strip_prefix("//").map_or(format!("api/v1{path}"), String::from);
        let mut curl = self.curl_url(method, &format!("http://localhost/{path}"));
        curl.args(["--unix-socket", "data/run/api.sock"]);
        curl
    }

    pub fn request(&self, method: &str, path: &str, body: &str) -> Response {
        Response::of(&mut self.curl(method, path), body.as_bytes())
    }

    pub fn request_with(&self, header: &str, method: &str, path: &str, body: &str) -> Response {
        Response::of(self.curl(method, path).args(["-H", header]), body.as_bytes())
    }
}
