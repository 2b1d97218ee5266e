//! Records each operation's intent before it is done, and its outcome after.

use std::time::Instant;

use futures_util::stream::{self, BoxStream, StreamExt};
use stockade_api::{Code, Result, SandboxId, random_hex};
use stockade_store::{Ending, Intent, SandboxRecord};

use crate::{Caller, Control};

pub struct Operation {
    pub intent: Intent,
    began: Instant,
    is_use: bool,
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
            detail: detail.to_string(),
        };
        Ok(Self { intent, began: Instant::now(), is_use: true })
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
        Ending { operation: self.intent.id.clone(), outcome: outcome.into() }
    }

    pub fn log(&self, outcome: &str) {
        let Intent { project, actor, kind, sandbox, detail, .. } = &self.intent;
        let (sandbox, micros) = (sandbox.as_ref().map(SandboxId::as_str), self.began.elapsed().as_micros() as u64);
        tracing::info!(kind, project = project.as_str(), actor, sandbox, detail, outcome, micros, "operation");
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
}

impl Underway {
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
        let (control, operation) = (self.control.clone(), self.operation.take()?);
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
        Underway { control: self.clone(), operation: Some(operation) }
    }

    pub(crate) async fn begin(&self, operation: Operation) -> Result<Operation> {
        self.store.begin(operation.intent.clone()).await?;
        Ok(operation)
    }

    /// Begins an operation on the caller's sandbox that `reference` names.
    pub(crate) async fn begin_on(&self, reference: String, operation: Operation) -> Result<(Operation, SandboxRecord)> {
        let record = self.store.begin_on(reference, operation.intent.clone()).await?;
        Ok((operation.on(&record.id), record))
    }

    /// Records how the operation ended, and passes its result on.
    pub(crate) async fn conclude<T>(&self, operation: Operation, result: Result<T>) -> Result<T> {
        self.finish(operation, outcome_of(&result)).await;
        result
    }

    /// The act is done, so a failure to record it does not fail the request. The intent stays, without an outcome.
    pub(crate) async fn finish(&self, operation: Operation, outcome: String) {
        operation.log(&outcome);
        if let Err(error) =
            self.store.finish(operation.ending(outcome), operation.intent.sandbox.filter(|_| operation.is_use)).await
        {
            tracing::error!(%error, "cannot record an outcome");
        }
    }
}
