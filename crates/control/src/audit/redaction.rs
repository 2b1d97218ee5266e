//! Takes secrets out of what is about to be recorded, and then cuts it to size.

use std::collections::HashMap;
use std::sync::Arc;

use parking_lot::Mutex;
use serde_json::Value;
use stockade_api::{Name, Result};
use stockade_evidence::{fingerprint, redact};
use stockade_store::Facts;

use crate::Control;
use crate::operation::Operation;

/// The facts that hold what a caller or a sandbox wrote. Ids and hashes must stay whole, whatever a secret is.
const FREE_TEXT: [&str; 8] = ["command", "cwd", "error", "labels", "path", "reason", "subject", "to"];
/// How the kinds end whose target does.
const FREE_TARGETS: [&str; 5] = ["_file", "_files", "_folder", "_archive", "identity"];
const MAX_TEXT: usize = 4096;
/// Room for the longest secrets to begin in what is shown.
const MAX_SEARCHED: usize = 64 * 1024;

/// The values of each project's secrets, and how often any have changed.
#[derive(Default)]
pub struct KnownSecrets(Mutex<(HashMap<Name, Values>, u64)>);

type Values = Arc<[String]>;

impl KnownSecrets {
    pub fn forget_all(&self) {
        let (values, changes) = &mut *self.0.lock();
        values.clear();
        *changes += 1;
    }

    pub fn forget(&self, project: &Name) {
        let (values, changes) = &mut *self.0.lock();
        values.remove(project);
        *changes += 1;
    }
}

fn clean(facts: &mut Facts, known: &[&[String]]) {
    let mut cut = Vec::new();
    for (key, value) in facts.iter_mut().filter(|(key, _)| FREE_TEXT.contains(&key.as_str())) {
        let values: Vec<_> = match value {
            Value::Object(pairs) => pairs.iter_mut().map(|(name, value)| (name.as_str(), value)).collect(),
            value => vec![("", value)],
        };
        for (name, value) in values {
            let Value::String(text) = value else { continue };
            let own = stockade_evidence::names_a_secret(name).then(|| text.clone());
            cut.extend((text.len() > MAX_TEXT).then(|| (format!("whole_{key}"), fingerprint(text.as_bytes()))));
            text.truncate(text.floor_char_boundary(MAX_SEARCHED));
            redact(text, known.iter().copied().flatten().chain(&own).map(String::as_str));
            text.truncate(text.floor_char_boundary(MAX_TEXT));
        }
    }
    facts.extend(cut);
}

impl Control {
    pub(crate) async fn redact(&self, Operation { intent, hidden, .. }: &mut Operation) -> Result<()> {
        let has_free_target = FREE_TARGETS.iter().any(|ending| intent.kind.ends_with(ending));
        if has_free_target || FREE_TEXT.iter().any(|key| intent.facts.contains_key(*key)) {
            let stored = self.secret_values(&intent.project).await?;
            clean(&mut intent.facts, &[&stored, hidden]);
            if has_free_target {
                redact(&mut intent.detail, stored.iter().map(String::as_str));
            }
        }
        Ok(())
    }

    pub(super) async fn redacted(&self, project: &Name, mut facts: Facts) -> Result<Facts> {
        clean(&mut facts, &[&self.secret_values(project).await?]);
        Ok(facts)
    }

    async fn secret_values(&self, project: &Name) -> Result<Arc<[String]>> {
        let before = match &*self.known_secrets.0.lock() {
            (values, _) if let Some(values) = values.get(project) => return Ok(values.clone()),
            (_, changes) => *changes,
        };
        let stored = self.store.secrets(project.clone()).await?;
        let found: Arc<[String]> = stored.iter().filter_map(|it| self.unseal(project, it)).collect();
        let (values, changes) = &mut *self.known_secrets.0.lock();
        values.extend((*changes == before).then(|| (project.clone(), found.clone())));
        Ok(found)
    }
}
