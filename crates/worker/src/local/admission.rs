//! Decides whether there is room for another sandbox, and makes a burst of creates take turns.

use std::sync::Arc;

use stockade_api::{Code, Error, Result};
use tokio::sync::{OwnedSemaphorePermit, Semaphore, SemaphorePermit};

pub struct Admission {
    running: Arc<Semaphore>,
    max_running: usize,
    starting: Semaphore,
    waiting: Semaphore,
    max_waiting: usize,
}

impl Admission {
    pub fn new(max_running: usize, max_waiting: usize) -> Self {
        // A start waits for the disk as well as the processor.
        let at_once = 4 * std::thread::available_parallelism().map_or(1, usize::from);
        let (starting, waiting) = (Semaphore::new(at_once), Semaphore::new(max_waiting));
        Self { running: Arc::new(Semaphore::new(max_running)), max_running, starting, waiting, max_waiting }
    }

    /// A place among the running sandboxes.
    pub fn slot(&self) -> Result<OwnedSemaphorePermit> {
        self.force_slot().ok_or_else(|| full(format!("{} sandboxes are running (`max_sandboxes`)", self.max_running)))
    }

    /// For a sandbox that is running already, and stays whether or not there is a place.
    pub fn force_slot(&self) -> Option<OwnedSemaphorePermit> {
        self.running.clone().try_acquire_owned().ok()
    }

    /// Waits, first come first served, until this start may go ahead.
    pub async fn turn(&self) -> Result<SemaphorePermit<'_>> {
        if let Ok(turn) = self.starting.try_acquire() {
            return Ok(turn);
        }
        let _place = self
            .waiting
            .try_acquire()
            .map_err(|_| full(format!("{} creates are waiting (`max_waiting_creates`)", self.max_waiting)))?;
        self.starting.acquire().await.map_err(Error::internal)
    }
}

fn full(why: String) -> Error {
    Error::new(Code::ServerFull, format!("the server is full: {why}"), "retry shortly, or delete sandboxes")
}

#[cfg(test)]
mod tests {
    use futures_util::FutureExt;

    use super::*;

    #[tokio::test]
    async fn a_burst_queues_and_the_overflow_is_refused() {
        let admission = Admission::new(10, 1);
        let turns: Vec<_> = std::iter::from_fn(|| admission.starting.try_acquire().ok()).collect();
        let mut queued = Box::pin(admission.turn());
        assert!((&mut queued).now_or_never().is_none());
        assert_eq!(admission.turn().await.unwrap_err().code, Code::ServerFull);
        drop(turns);
        assert!(queued.await.is_ok());
    }
}
