//! Tells a client how the making of a template goes.

use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::stream::{self, BoxStream, StreamExt};
use parking_lot::Mutex;
use stockade_api::{Error, Result, TemplateEvent};
use stockade_store::TemplateRecord;
use stockade_worker::Progress;
use tokio::sync::mpsc;

const QUEUED: usize = 256;
const PROGRESS_EVERY: Duration = Duration::from_millis(100);

/// By default, nobody.
#[derive(Clone, Default)]
pub(crate) struct Listener {
    events: Option<mpsc::Sender<TemplateEvent>>,
    /// Others may wait for the same work, so it neither waits for this client nor ends with it.
    is_onlooker: bool,
}

impl Listener {
    /// Runs `work` on a task of its own, and gives its events.
    pub fn to<F>(work: impl FnOnce(Self) -> F) -> BoxStream<'static, TemplateEvent>
    where
        F: Future<Output = Result<TemplateRecord>> + Send + 'static,
    {
        let (sender, mut events) = mpsc::channel(QUEUED);
        let working = tokio::spawn(work(Self { events: Some(sender), is_onlooker: false }));
        let last = async {
            let made = working.await.map_err(Error::internal).flatten();
            made.map_or_else(
                |error| TemplateEvent::Error { error },
                |record| TemplateEvent::Done(record.template.into()),
            )
        };
        stream::poll_fn(move |context| events.poll_recv(context)).chain(stream::once(last)).boxed()
    }

    pub fn as_onlooker(&self) -> Self {
        Self { is_onlooker: true, ..self.clone() }
    }

    pub async fn tell(&self, event: TemplateEvent) {
        match &self.events {
            Some(events) if self.is_onlooker => drop(events.try_send(event)),
            Some(events) => drop(events.send(event).await),
            None => {}
        }
    }

    pub fn progress(&self) -> Progress {
        let (events, last) = (self.events.as_ref().map(mpsc::Sender::downgrade), Mutex::new(None::<Instant>));
        Arc::new(move |done_bytes, total_bytes| {
            let mut last = last.lock();
            if done_bytes == total_bytes || last.is_none_or(|at| at.elapsed() >= PROGRESS_EVERY) {
                *last = Some(Instant::now());
                if let Some(events) = events.as_ref().and_then(mpsc::WeakSender::upgrade) {
                    let _ = events.try_send(TemplateEvent::Progress { done_bytes, total_bytes });
                }
            }
        })
    }

    /// Gives `work` up if the client leaves.
    pub async fn attend<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        let Some(events) = self.events.as_ref().filter(|_| !self.is_onlooker) else { return work.await };
        tokio::select! {
            biased;
            () = events.closed() => Err(Error::invalid("the client has gone", "send it again")),
            result = work => result,
        }
    }
}
