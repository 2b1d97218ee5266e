//! What clients said of their processes and contexts, which a sandbox does not keep. The oldest is forgotten first.

use std::collections::{HashMap, VecDeque};

use parking_lot::Mutex;
use serde_json::Value;
use stockade_api::SandboxId;

const MAX_BYTES: usize = 16 << 20;

type Key = (SandboxId, String);

#[derive(Default)]
pub struct Memo(Mutex<Notes>);

#[derive(Default)]
struct Notes {
    texts: HashMap<Key, String>,
    order: VecDeque<Key>,
    bytes: usize,
}

impl Memo {
    pub fn set(&self, sandbox: &SandboxId, name: String, note: &Value) {
        let cost = |key: &Key, text: &str| 200 + 2 * key.1.len() + text.len();
        let (notes, key, text) = (&mut *self.0.lock(), (sandbox.clone(), name), note.to_string());
        notes.bytes += cost(&key, &text);
        match notes.texts.insert(key.clone(), text) {
            Some(old) => notes.bytes -= cost(&key, &old),
            None => notes.order.push_back(key),
        }
        while notes.bytes > MAX_BYTES
            && let Some(oldest) = notes.order.pop_front()
        {
            notes.bytes -= notes.texts.remove(&oldest).map_or(0, |text| cost(&oldest, &text));
        }
    }

    /// Null if there is none.
    pub fn get(&self, sandbox: &SandboxId, name: String) -> Value {
        let notes = self.0.lock();
        notes.texts.get(&(sandbox.clone(), name)).and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
    }
}
