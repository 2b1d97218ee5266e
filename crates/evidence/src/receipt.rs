//! Receipts: what the log has of some sandboxes, as a signed in-toto statement.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use base64_simd::STANDARD;
use serde::Serialize;
use serde_json::{Map, Value, json};
use stockade_api::{AuditRecord, Receipt, ReceiptSignature, SandboxId};

use crate::{Fingerprint, PublicKeys, Signer};

const PAYLOAD_TYPE: &str = "application/vnd.in-toto+json";
const STATEMENT_TYPE: &str = "https://in-toto.io/Statement/v1";
const PREDICATE_TYPE: &str = "urn:stockade:receipt:v1";
/// In each list of a sandbox. The rest are counted.
const MAX_ENTRIES: usize = 10_000;

/// One sandbox's part of a receipt.
#[derive(Default, Serialize)]
pub struct History {
    /// As its `create` record has them. Null if that is in a file that has been moved away.
    inputs: Option<Value>,
    policies: Vec<Value>,
    commands: Vec<Value>,
    /// By `HOST:PORT`.
    hosts: BTreeMap<String, Decisions>,
    approvals: Vec<Value>,
    uploads: Vec<Value>,
    outputs: Vec<Value>,
    /// Stops, forks, restores, budgets and the like.
    events: Vec<Value>,
    /// How many entries did not fit their lists.
    omitted: u64,
    #[serde(skip)]
    begun: HashMap<String, usize>,
    #[serde(skip)]
    records: Fingerprint,
}

#[derive(Default, Serialize)]
struct Decisions {
    allowed: u64,
    refused: u64,
    secrets: BTreeSet<String>,
}

impl History {
    /// Takes the sandbox's next record, with its line.
    pub fn add(&mut self, line: &[u8], AuditRecord { seq, event, .. }: AuditRecord) {
        [line, b"\n"].into_iter().for_each(|part| self.records.add(part));
        let (kind, outcome) = (event.kind.as_str(), event.outcome.as_deref());
        match kind {
            "network" => return self.add_decision(&event.detail, outcome == Some("allowed")),
            "network_summary" => return self.add_summary(&event.detail),
            _ => {}
        }
        let mut entry = event.detail;
        entry.extend(outcome.map(|outcome| ("outcome".into(), outcome.into())));
        // A command that no request waits for ends in an operation of its own.
        let is_of_process = matches!(kind, "exec" | "process");
        let operation = event.target.clone().filter(|_| is_of_process).or(event.operation).unwrap_or_default();
        let list = match kind {
            "policy" => &mut self.policies,
            "exec" | "code" | "process" => &mut self.commands,
            "ask" | "approve" | "deny" => &mut self.approvals,
            "write_file" | "write_archive" | "edit_file" | "stdin" => &mut self.uploads,
            "read_file" | "read_archive" | "export" | "patch" | "review" | "promote" | "promoted" => &mut self.outputs,
            "create" | "import" if outcome.is_none() => {
                entry.extend([
                    ("seq".into(), seq.into()),
                    ("time".into(), json!(event.time)),
                    ("actor".into(), event.actor.into()),
                ]);
                return self.inputs = Some(entry.into());
            }
            "usage" | "list_processes" | "get_process" | "read_output" | "attach" | "resize" | "stat_file"
            | "list_files" => return,
            _ => &mut self.events,
        };
        if let Some(Value::Object(first)) = self.begun.get(&operation).and_then(|at| list.get_mut(*at)) {
            if !is_of_process {
                self.begun.remove(&operation);
            }
            // A quick command may end before it is recorded as detached.
            if !first.contains_key("exit_code") {
                first.extend(entry);
            }
            return;
        } else if list.len() >= MAX_ENTRIES {
            return self.omitted += u64::from(outcome.is_none());
        } else if outcome.is_none() && !operation.is_empty() {
            self.begun.insert(operation, list.len());
        }
        let about =
            [("seq", json!(seq)), ("time", json!(event.time)), ("kind", json!(kind)), ("actor", json!(event.actor))];
        let about =
            about.into_iter().chain([("target", json!(event.target)), ("policy_digest", json!(event.policy_digest))]);
        entry.extend(about.filter(|(_, value)| !value.is_null()).map(|(key, value)| (key.into(), value)));
        list.push(entry.into());
    }

    fn add_decision(&mut self, detail: &Map<String, Value>, is_allowed: bool) {
        let host = detail.get("host").and_then(Value::as_str).unwrap_or_default();
        let host = detail.get("port").map_or(host.into(), |port| format!("{host}:{port}"));
        let decisions = self.hosts.entry(host).or_default();
        *if is_allowed { &mut decisions.allowed } else { &mut decisions.refused } += 1;
        let secrets = detail.get("secrets").and_then(Value::as_array).into_iter().flatten();
        decisions.secrets.extend(secrets.filter_map(Value::as_str).map(String::from));
    }

    fn add_summary(&mut self, detail: &Map<String, Value>) {
        for (host, counts) in detail.get("hosts").and_then(Value::as_object).into_iter().flatten() {
            let decisions = self.hosts.entry(host.clone()).or_default();
            decisions.allowed += counts["allowed"].as_u64().unwrap_or(0);
            decisions.refused += counts["refused"].as_u64().unwrap_or(0);
        }
    }

    /// Whether it goes back to the sandbox's creation, and leaves nothing out.
    pub fn is_whole(&self) -> bool {
        self.inputs.is_some() && self.omitted == 0
    }

    /// Its records, and each file or archive that was taken out whole.
    pub fn subjects(&self, id: &SandboxId) -> Vec<Value> {
        let subject = |name: String, sha256: &str| json!({ "name": name, "digest": { "sha256": sha256 } });
        let mut subjects = vec![subject(format!("{id}/records"), &self.records.sha256())];
        for output in self.outputs.iter().filter(|it| it["outcome"] == "ok") {
            let name = format!(
                "{id}/{}:{}",
                output["kind"].as_str().unwrap_or_default(),
                output["target"].as_str().unwrap_or_default()
            );
            subjects.extend(output["content"]["sha256"].as_str().map(|sha256| subject(name, sha256)));
            for file in output["files"].as_array().into_iter().flatten().filter(|_| output["kind"] == "promote") {
                let name = format!("{id}/promoted:{}", file["path"].as_str().unwrap_or_default());
                subjects.extend(file["sha256"].as_str().map(|sha256| subject(name, sha256)));
            }
        }
        subjects
    }
}

pub fn sign(signer: &Signer, subjects: Vec<Value>, predicate: Value) -> Receipt {
    let statement = json!({ "_type": STATEMENT_TYPE, "subject": subjects, "predicateType": PREDICATE_TYPE, "predicate": predicate });
    let payload = statement.to_string();
    let signature =
        ReceiptSignature { keyid: signer.public().id(), sig: signer.sign(PAYLOAD_TYPE, payload.as_bytes()) };
    Receipt {
        payload_type: PAYLOAD_TYPE.into(),
        payload: STANDARD.encode_to_string(payload),
        signatures: vec![signature],
    }
}

/// Gives the statement.
pub fn verify(receipt: &Receipt, key: &PublicKeys) -> Result<Value, String> {
    let payload = STANDARD.decode_to_vec(&receipt.payload).map_err(|_| "its payload is not base64")?;
    let Some(signer) =
        receipt.signatures.iter().find_map(|it| key.signer_of(&receipt.payload_type, &payload, it.sig.as_bytes()))
    else {
        return Err(match receipt.signatures.iter().any(|it| key.has(&it.keyid)) {
            true => "it was edited: its signature does not hold".into(),
            false => format!("it has no signature by the key given, {}", key.id()),
        });
    };
    let statement: Value = serde_json::from_slice(&payload).unwrap_or_default();
    // A former key must not pass for the present one.
    if statement["predicate"]["server"]["key"].as_str().is_some_and(|named| named != signer) {
        return Err(format!("it was signed by the key {signer}, and names another"));
    }
    let is_known = receipt.payload_type == PAYLOAD_TYPE && statement["predicateType"] == PREDICATE_TYPE;
    is_known.then_some(statement).ok_or("it is no receipt, or has a newer format".into())
}
