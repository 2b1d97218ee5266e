//! Lets one request at a time make a template. Those that have waited for one that failed get its error.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use stockade_api::{Error, Name, Result};

use crate::locks::Locks;

/// Whoever waited has heard of a failure by then.
const REMEMBERED_FOR: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(crate) struct Turns {
    locks: Locks<(Name, String)>,
    failures: Mutex<HashMap<(Name, String), (Instant, Error)>>,
}

impl Turns {
    pub async fn take<T>(&self, project: &Name, source: &str, make: impl Future<Output = Result<T>>) -> Result<T> {
        let (asked, held) = (Instant::now(), self.locks.hold(&(project.clone(), source.into())).await);
        if let Some((_, error)) = self.failures.lock().get(&held.id).filter(|(at, _)| *at > asked) {
            return Err(error.clone());
        }
        make.await.inspect_err(|error| {
            let mut failures = self.failures.lock();
            failures.retain(|_, (at, _)| at.elapsed() < REMEMBERED_FOR);
            failures.insert(held.id.clone(), (Instant::now(), error.clone()));
        })
    }
}
