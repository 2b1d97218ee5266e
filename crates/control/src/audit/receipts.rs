//! Makes receipts. The log is verified as it is read, so the server signs nothing that was slipped into its files.

use std::collections::HashMap;

use serde_json::{Value, json};
use stockade_api::{AuditRecord, Code, Error, InProject, Name, Receipt, Result, Usage};
use stockade_evidence::receipt::{History, sign};
use stockade_evidence::{Extent, PublicKeys, Verifier, record_seq};
use stockade_store::{Account, AccountFilter};

use super::unusable;
use crate::operation::facts;
use crate::{Caller, Control, time_at, time_now};

const MAX_SANDBOXES: usize = 10_000;

/// The one that a record is about. Its key comes before any text that a caller wrote.
fn sandbox_of(line: &[u8]) -> Option<&[u8]> {
    const KEY: &[u8] = br#","sandbox":""#;
    let rest = &line[memchr::memmem::find(line, KEY)? + KEY.len()..];
    Some(&rest[..memchr::memchr(b'"', rest)?])
}

/// Also gives the `seq` from which the files go on.
fn histories(extent: &Extent, key: &PublicKeys, accounts: &[Account]) -> Result<(Vec<History>, u64)> {
    let damaged = |why: String| {
        let hint =
            "restore the files of `audit/` from a copy; after `stockade audit rotate`, new sandboxes have receipts";
        Error::new(Code::AuditUnavailable, format!("the audit log does not verify: {why}"), hint)
    };
    let places: HashMap<_, _> =
        accounts.iter().enumerate().map(|(place, it)| (it.sandbox.as_str().as_bytes(), place)).collect();
    let mut reader =
        extent.read_files_from(accounts.iter().map(|it| it.after_seq).min().unwrap_or(0)).map_err(unusable)?;
    let (mut found, mut verifier, mut start) =
        (Vec::from_iter(accounts.iter().map(|_| History::default())), Verifier::new(key), None);
    while let Some(line) = reader.next_line().map_err(unusable)? {
        verifier.take(line).map_err(damaged)?;
        start = start.or(Some(verifier.head().0));
        let Some(place) = record_seq(line).and_then(|_| places.get(sandbox_of(line)?)) else { continue };
        let record: AuditRecord = serde_json::from_slice(line).map_err(|error| damaged(error.to_string()))?;
        if record.event.sandbox.as_ref() == Some(&accounts[*place].sandbox) {
            found[*place].add(line, record);
        }
    }
    match start.filter(|_| verifier.head() == (extent.head.seq, extent.head.hash.as_bytes())) {
        Some(start) => Ok((found, start)),
        None => Err(damaged(format!("it does not end with record {} as that was written", extent.head.seq))),
    }
}

impl Control {
    /// The sandbox may be gone.
    pub async fn sandbox_receipt(&self, caller: Caller, reference: String) -> Result<Receipt> {
        let account = self.fresh_account(&caller, reference).await?;
        self.receipt(&caller, json!({ "project": account.project }), vec![account]).await
    }

    pub async fn task_receipt(&self, caller: Caller, at: InProject, task: Name) -> Result<Receipt> {
        let (project, mut accounts) = (Some(caller.clone().within(at)?.project), Vec::new());
        let filter = AccountFilter { project: project.clone(), task: Some(task.clone()), hours_since: None };
        self.store
            .visit_accounts(filter, |account, _| accounts.extend((accounts.len() <= MAX_SANDBOXES).then_some(account)))
            .await?;
        if accounts.is_empty() {
            return Err(Error::task_not_found(&task));
        } else if accounts.len() > MAX_SANDBOXES {
            let message = format!("the task has had over {MAX_SANDBOXES} sandboxes");
            return Err(Error::new(Code::TooLarge, message, "ask for the receipt of each"));
        }
        accounts.sort_by_key(|it| it.created_at);
        for account in accounts.iter_mut().filter(|it| it.ended_at().is_none()) {
            self.meter_now(&account.sandbox).await?;
            *account = self.store.account(None, account.project.clone(), account.sandbox.to_string()).await?;
        }
        let finished = self.store.finished_tasks(project.clone(), Some(task.clone())).await?.pop();
        self.receipt(&caller, json!({ "project": project, "task": task, "finished": finished }), accounts).await
    }

    async fn receipt(&self, caller: &Caller, about: Value, accounts: Vec<Account>) -> Result<Receipt> {
        let (extent, control) = (self.seal(false).await?, self.clone());
        self.scanning(caller, move || {
            let super::Signing { signer, public, .. } = &control.audit.signing.lock().clone();
            let (histories, start) = histories(&extent, public, &accounts)?;
            let (mut subjects, mut sandboxes, mut total) = (Vec::new(), Vec::new(), Usage::default());
            for (it, history) in accounts.iter().zip(histories) {
                subjects.extend(history.subjects(&it.sandbox));
                total.add(&it.usage);
                let mut part = facts(json!({
                    "id": it.sandbox, "name": it.name, "task": it.task, "state": it.state,
                    "created_at": time_at(it.created_at), "deleted_at": it.ended_at().map(time_at),
                    "complete": start <= it.after_seq && history.is_whole(),
                    "usage": it.usage, "cost_usd": control.price(&it.usage),
                }));
                part.extend(json!(history).as_object().cloned().unwrap_or_default());
                sandboxes.push(part);
            }
            let mut predicate = facts(json!({
                "issued_at": time_now(), "server": { "version": env!("CARGO_PKG_VERSION"), "key": signer.public().id() },
                "log": { "seq": extent.head.seq, "head": extent.head.hash },
                "sandboxes": sandboxes, "usage": total, "cost_usd": control.price(&total),
            }));
            predicate.extend(facts(about));
            Ok(sign(signer, subjects, predicate.into()))
        })
        .await
    }
}
