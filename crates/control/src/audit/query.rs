//! Finds records, and follows the log.

use std::sync::Arc;

use bytes::Bytes;
use futures_util::{StreamExt, stream};
use jiff::Timestamp;
use memchr::memmem::Finder;
use serde::Deserialize;
use stockade_api::{AuditQuery, Error, Name, Result};
use stockade_evidence::{Extent, record_seq};
use stockade_worker::ByteStream;
use tokio::sync::{Semaphore, watch};

use super::{SCANS_AT_ONCE, unusable};
use crate::{Caller, Control, blocking};

const MAX_LAST: u32 = 10_000;
/// A scan gives up its thread once it has found so many bytes, or passed so many records.
const PART: (usize, u64) = (256 * 1024, 50_000);

struct Filter {
    query: AuditQuery,
    /// Text that a line must have to be worth parsing.
    clue: Finder<'static>,
}

#[derive(Deserialize)]
struct Fields<'a> {
    time: Timestamp,
    kind: &'a str,
    project: &'a str,
    actor: &'a str,
    sandbox: Option<&'a str>,
    task: Option<&'a str>,
}

impl Filter {
    fn new(query: AuditQuery) -> Self {
        let names = query.task.iter().chain(&query.project).map(Name::as_str);
        let clue = query.sandbox.iter().chain(&query.actor).map(String::as_str).chain(names).next();
        Self { clue: Finder::new(clue.unwrap_or_default()).into_owned(), query }
    }

    fn takes(&self, line: &[u8]) -> bool {
        let AuditQuery { sandbox, task, project, kind, actor, since, until, .. } = &self.query;
        let is = |wanted: Option<&str>, found: Option<&str>| wanted.is_none() || wanted == found;
        self.clue.find(line).and_then(|_| serde_json::from_slice::<Fields>(line).ok()).is_some_and(|it| {
            is(project.as_ref().map(Name::as_str), Some(it.project))
                && is(task.as_ref().map(Name::as_str), it.task)
                && is(sandbox.as_deref(), it.sandbox)
                && is(actor.as_deref(), Some(it.actor))
                && kind.as_ref().is_none_or(|kinds| kinds.split(',').any(|kind| kind.trim() == it.kind))
                && since.is_none_or(|since| since <= it.time)
                && until.is_none_or(|until| it.time < until)
        })
    }

    /// Shows `take` each match after one `seq` and up to another, until it has enough. Gives how far it came.
    fn scan(
        &self,
        extent: &Extent,
        (after, last): (u64, u64),
        mut take: impl FnMut(u64, &[u8]) -> bool,
    ) -> Result<u64> {
        let mut reader = extent.read_after(after).map_err(unusable)?;
        while let Some(line) = reader.next_line().map_err(unusable)? {
            match record_seq(line) {
                Some(seq) if seq > last => break,
                Some(seq) if self.takes(line) && take(seq, line) => return Ok(seq),
                _ => {}
            }
        }
        Ok(last)
    }

    /// The `seq` after which there are so many matches, looking back from the head no further than `floor`.
    fn before_last(&self, extent: &Extent, floor: u64, mut count: usize) -> Result<u64> {
        let (mut end, mut span) = (extent.head.seq, 1024);
        while end > floor && count > 0 {
            let (start, mut found) = (end.saturating_sub(span).max(floor), Vec::new());
            self.scan(extent, (start, end), |seq, _| {
                found.push(seq);
                false
            })?;
            if let Some(first) = found.len().checked_sub(count) {
                return Ok(found[first] - 1);
            }
            (end, span, count) = (start, PART.1.min(2 * span), count - found.len());
        }
        Ok(end.max(floor))
    }
}

impl Control {
    /// Whole lines of the log, oldest first.
    pub async fn audit(&self, caller: Caller, mut query: AuditQuery) -> Result<ByteStream> {
        if query.last > Some(MAX_LAST) {
            return Err(Error::invalid(format!("`last` is over {MAX_LAST}"), "give less, or leave it out for all"));
        }
        query.project = caller.sees(query.project)?;
        let mut after = query.after.unwrap_or(0);
        if let Some(reference) = query.sandbox.take() {
            let account = self.store.account(query.project.clone(), caller.project.clone(), reference).await?;
            (query.sandbox, after) = (Some(account.sandbox.to_string()), after.max(account.after_seq));
        }
        let changes = (query.follow == Some(true)).then(|| self.audit.extent.subscribe());
        let (extent, filter) = (self.seal(false).await?, Arc::new(Filter::new(query)));
        if let Some(count) = filter.query.last {
            let (extent, filter) = (extent.clone(), filter.clone());
            after = self.scanning(&caller, move || filter.before_last(&extent, after, count as usize)).await?;
        }
        let control = self.clone();
        let next = move |(mut extent, after, mut changes): (Extent, u64, Option<watch::Receiver<Extent>>)| {
            let (control, filter, caller) = (control.clone(), filter.clone(), caller.clone());
            async move {
                if after >= extent.head.seq {
                    let Some(changes) = &mut changes else { return Ok(None) };
                    extent = changes.wait_for(|it| it.head.seq > after).await.map_err(Error::internal)?.clone();
                    if !control.still_admits(&caller).await {
                        return Ok(None);
                    }
                }
                control
                    .scanning(&caller, move || {
                        let mut lines = Vec::new();
                        let reached =
                            filter.scan(&extent, (after, extent.head.seq.min(after + PART.1)), |_, line| {
                                lines.extend([line, b"\n"].concat());
                                lines.len() >= PART.0
                            })?;
                        Ok(Some((Bytes::from(lines), (extent, reached, changes))))
                    })
                    .await
            }
        };
        let parts = stream::try_unfold((extent, after, changes), next);
        Ok(parts.filter(|part| std::future::ready(!part.as_ref().is_ok_and(Bytes::is_empty))).boxed())
    }

    /// For the operator's webhook: all records that it has not taken, and then each new one.
    pub async fn undelivered_records(&self) -> Result<ByteStream> {
        let after = Some(self.store.audit_delivered().await?);
        self.audit(Caller::webhook(), AuditQuery { after, follow: Some(true), ..AuditQuery::default() }).await
    }

    pub async fn has_undelivered(&self) -> Result<bool> {
        Ok(self.store.audit_delivered().await? < self.audit.extent().head.seq)
    }

    pub async fn mark_delivered(&self, seq: u64) -> Result<()> {
        self.store.set_audit_delivered(seq).await
    }

    pub(super) async fn scanning<T: Send + 'static>(
        &self,
        caller: &Caller,
        scan: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let turns = self
            .audit
            .scans
            .lock()
            .entry(caller.sees(None)?)
            .or_insert_with(|| Semaphore::new(SCANS_AT_ONCE).into())
            .clone();
        let turn = turns.acquire_owned().await;
        blocking(move || (scan(), turn).0).await?
    }
}
