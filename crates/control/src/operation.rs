//! Records each operation's intent before it is done, and its outcome after.

use std::sync::Arc;
use std::time::Instant;

use futures_util::stream::{self, BoxStream, StreamExt, TryStreamExt};
use parking_lot::Mutex;
use serde_json::Value;
use stockade_api::{Code, Result, SandboxId, random_hex};
use stockade_evidence::Fingerprint;
use stockade_store::{Ending, Facts, Intent, SandboxRecord};
use stockade_worker::ByteStream;

use crate::trace::Trace;
use crate::{Caller, Control};

/// Of a request's variables. Each costs a search of its text.
const MAX_HIDDEN: usize = 64;

#[derive(Clone)]
pub struct Operation {
    pub intent: Intent,
    pub began: Instant,
    pub trace: Option<Trace>,
    /// Values that came with the request, and that its records must not show.
    pub hidden: Vec<String>,
    /// Its command has started.
    pub has_run: bool,
    is_use: bool,
}

/// An object's keys, without those that say nothing.
pub fn facts(object: Value) -> Facts {
    let Value::Object(mut facts) = object else { return Facts::new() };
    facts.retain(|_, it| {
        !it.is_null() && it.as_array().is_none_or(|it| !it.is_empty()) && it.as_object().is_none_or(|it| !it.is_empty())
    });
    facts
}

impl Operation {
    /// `detail` is stored and logged, so it never holds a command's text, variables or data.
    pub fn new(caller: &Caller, kind: &'static str, detail: impl std::fmt::Display) -> Result<Self> {
        let intent = Intent {
            id: Intent::id(&random_hex(6)?),
            project: caller.project.clone(),
            actor: caller.actor.clone(),
            kind,
            sandbox: None,
            task: None,
            detail: detail.to_string(),
            trace_id: caller.trace.as_ref().map(|it| it.id.clone()),
            facts: Facts::new(),
        };
        Ok(Self {
            intent,
            began: Instant::now(),
            trace: caller.trace.clone(),
            hidden: Vec::new(),
            has_run: false,
            is_use: true,
        })
    }

    /// For its next audit record.
    pub fn note(&mut self, object: Value) {
        self.intent.facts.extend(facts(object));
    }

    pub fn with(mut self, object: Value) -> Self {
        self.note(object);
        self
    }

    /// Keeps the values of those that seem to hold secrets out of its records.
    pub fn hiding<'a>(mut self, env: impl IntoIterator<Item = (&'a String, &'a String)>) -> Self {
        self.hidden.extend(
            env.into_iter()
                .filter(|(name, _)| stockade_evidence::names_a_secret(name))
                .map(|(_, it)| it.clone())
                .take(MAX_HIDDEN),
        );
        self
    }

    /// For its first record, whose facts the second does not repeat.
    pub fn take_intent(&mut self) -> Intent {
        let facts = std::mem::take(&mut self.intent.facts);
        Intent { facts, ..self.intent.clone() }
    }

    pub fn on(mut self, sandbox: &SandboxId) -> Self {
        self.intent.sandbox = Some(sandbox.clone());
        self
    }

    /// For what a sandbox can cause by itself, which must not keep it from being idle.
    pub fn aside(self) -> Self {
        Self { is_use: false, ..self }
    }

    pub fn ending(&self, outcome: impl Into<String>) -> Ending {
        Ending { intent: self.intent.clone(), outcome: outcome.into(), has_run: self.has_run }
    }
}

/// `ok`, or the error's code.
pub fn outcome_of<T>(result: &Result<T>) -> String {
    let Err(error) = result else { return "ok".into() };
    if matches!(error.code, Code::Internal | Code::HostUnsupported | Code::DataDiskFull) {
        tracing::error!(%error, "an operation failed");
    }
    serde_json::to_value(error.code).ok().and_then(|code| code.as_str().map(String::from)).unwrap_or_default()
}

/// An operation on a running sandbox that ends when its client leaves, and is then recorded as abandoned.
pub struct Underway {
    control: Control,
    operation: Option<Operation>,
    /// With the key that it has in the record.
    content: Option<(&'static str, Arc<Mutex<Fingerprint>>)>,
}

impl Underway {
    pub fn note(&mut self, object: Value) {
        self.operation.iter_mut().next().map(|it| it.note(object)).unwrap_or_default()
    }

    /// Its record gets the size and hash of what passes.
    pub fn hashing(&mut self, key: &'static str, bytes: ByteStream) -> ByteStream {
        let content = self.content.insert((key, Arc::default())).1.clone();
        bytes.inspect_ok(move |part| content.lock().add(part)).boxed()
    }

    /// [`Self::over`], and [`Self::hashing`].
    pub async fn over_content(mut self, opened: Result<ByteStream>) -> Result<ByteStream> {
        let opened = opened.map(|bytes| self.hashing("content", bytes));
        self.over(opened).await
    }

    pub async fn conclude<T>(mut self, result: Result<T>) -> Result<T> {
        if let Some(recording) = self.record(outcome_of(&result)) {
            let _ = recording.await;
        }
        result
    }

    /// It ends with the stream, if one was opened.
    pub async fn over<T: Send + 'static>(
        self,
        opened: Result<BoxStream<'static, Result<T>>>,
    ) -> Result<BoxStream<'static, Result<T>>> {
        let next = |(underway, mut items): (Self, BoxStream<'static, Result<T>>)| async move {
            match items.next().await {
                Some(Ok(item)) => Ok(Some((item, (underway, items)))),
                last => underway.conclude(last.transpose().map(|_| None)).await,
            }
        };
        match opened {
            Ok(items) => Ok(stream::try_unfold((self, items), next).fuse().boxed()),
            failed => self.conclude(failed).await,
        }
    }

    fn record(&mut self, outcome: String) -> Option<tokio::task::JoinHandle<()>> {
        let (control, mut operation) = (self.control.clone(), self.operation.take()?);
        operation.intent.facts.extend(self.content.take().map(|(key, it)| (key.into(), it.lock().to_json())));
        Some(tokio::spawn(async move { control.finish(operation, outcome).await }))
    }
}

impl Drop for Underway {
    fn drop(&mut self) {
        self.record("abandoned".into());
    }
}

impl Control {
    /// Begins an operation, and wakes its sandbox if need be.
    pub(crate) async fn open_operation(
        &self,
        caller: Caller,
        reference: String,
        kind: &'static str,
        detail: String,
    ) -> Result<(Underway, SandboxId)> {
        self.to_the_end(async move |control| {
            let (operation, record) = control.begin_on(reference, Operation::new(&caller, kind, detail)?).await?;
            match control.ensure_running_for(&caller, record).await {
                Ok(record) => Ok((control.underway(operation), record.id)),
                Err(error) => control.conclude(operation, Err(error)).await,
            }
        })
        .await
    }

    pub(crate) fn underway(&self, operation: Operation) -> Underway {
        Underway { control: self.clone(), operation: Some(operation), content: None }
    }

    pub(crate) async fn begin(&self, mut operation: Operation) -> Result<Operation> {
        self.store.begin(self.declare(&mut operation).await?).await?;
        Ok(operation)
    }

    /// Begins an operation on the caller's sandbox that `reference` names.
    pub(crate) async fn begin_on(
        &self,
        reference: String,
        mut operation: Operation,
    ) -> Result<(Operation, SandboxRecord)> {
        let record = self.store.begin_on(reference, self.declare(&mut operation).await?).await?;
        Ok((operation.on(&record.id), record))
    }

    /// Gives what the store must have written before the operation is done.
    pub(crate) async fn declare(&self, operation: &mut Operation) -> Result<Intent> {
        // Making less happen is how an operator gets out of trouble.
        if operation.intent.actor != "system"
            && !["delete", "stop", "pause", "deny", "delete_key", "rotate_key", "delete_secret"]
                .contains(&operation.intent.kind)
        {
            self.audit.require_sound()?;
        }
        self.redact(operation).await.map(|()| operation.take_intent())
    }

    /// Records how the operation ended, and passes its result on.
    pub(crate) async fn conclude<T>(&self, operation: Operation, result: Result<T>) -> Result<T> {
        self.finish(operation, outcome_of(&result)).await;
        result
    }

    /// The act is done, so a failure to record it does not fail the request. The intent stays, without an outcome.
    pub(crate) async fn finish(&self, mut operation: Operation, outcome: String) {
        let ending = self.ending(&mut operation, outcome).await;
        self.record_ending(ending, operation).await;
    }

    /// Gives what the store is to write of its end.
    pub(crate) async fn ending(&self, operation: &mut Operation, outcome: String) -> Ending {
        self.observe(operation, &outcome);
        if self.redact(operation).await.is_err() {
            operation.intent.facts.clear();
        }
        operation.ending(outcome)
    }

    pub(crate) async fn record_ending(&self, ending: Ending, operation: Operation) {
        let again = self.cluster.is_some().then(|| ending.clone());
        if let Err(error) = self.store.finish(ending, operation.intent.sandbox.filter(|_| operation.is_use)).await {
            if let Some((store, ending)) = again.map(|ending| (self.store.clone(), ending)) {
                crate::cluster::keep_trying(move || {
                    let (store, ending) = (store.clone(), ending.clone());
                    async move { store.finish_once(ending).await }
                });
            }
            tracing::error!(%error, "cannot record an outcome");
        }
    }
}
