//! The audit log and the meters, as tests read them.

use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use super::Stockade;

pub fn fingerprint(text: &str) -> Value {
    json!({ "bytes": text.len(), "sha256": hex::encode(Sha256::digest(text)) })
}

/// Asserts that a number is within this part of what it should be.
#[track_caller]
pub fn near(found: &Value, expected: f64, part: f64) {
    assert!((found.as_f64().unwrap() - expected).abs() <= part * expected, "{found} is not near {expected}");
}

impl Stockade {
    #[track_caller]
    pub fn records(&self, filters: &[&str]) -> Vec<Value> {
        let lines = self.ok(&[&["audit", "--json", "--after", "0"], filters].concat());
        lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    /// Writes `log` and `key`, verifies the one with the other, and gives the log.
    #[track_caller]
    pub fn verified_log(&self) -> String {
        self.ok(&["audit", "export", "log"]);
        std::fs::write(self.path("key"), self.ok(&["audit", "key"])).unwrap();
        self.ok(&["audit", "verify", "log", "--key", "key"]);
        std::fs::read_to_string(self.path("log")).unwrap()
    }

    #[track_caller]
    pub fn usage(&self, id: &str) -> Value {
        self.json(&["usage", id])["usage"].take()
    }

    /// Has the site answer a POST to this path as a model would.
    pub fn put_reply(&self, path: &str, reply: impl ToString) {
        let file = self.path(path);
        std::fs::create_dir_all(file.parent().unwrap()).and_then(|()| std::fs::write(file, reply.to_string())).unwrap();
    }
}
