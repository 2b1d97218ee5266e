//! Where this machine's package tools download from, learnt from the tools and their settings.

mod apt;
mod cargo;
mod mirror;
mod npm;
mod pip;
mod tool;

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::Bytes;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, Shared};
use parking_lot::Mutex;
use stockade_api::{Error, Result};
use stockade_policy::{PACKAGE_GROUPS, Sources};
pub use tool::is_package_variable;

const FRESH: Duration = Duration::from_secs(60);

/// Gets a URL, and gives the body of a 2xx reply.
pub type Fetch = Arc<dyn Fn(String) -> BoxFuture<'static, std::io::Result<Bytes>> + Send + Sync>;

pub struct PackageTools {
    fetch: Fetch,
    answers: [Latest; PACKAGE_GROUPS.len()],
}

impl PackageTools {
    /// Starts nothing: a tool is first asked when its group is.
    pub fn new(fetch: Fetch) -> Self {
        Self { fetch, answers: Default::default() }
    }

    /// `group` is one of [`PACKAGE_GROUPS`].
    pub async fn sources(&self, group: &str) -> Result<Sources> {
        let [pip, npm, apt, cargo] = &self.answers;
        match group {
            "pip" => pip.get(FRESH, pip::sources()).await,
            "npm" => npm.get(FRESH, npm::sources()).await,
            "apt" => apt.get(FRESH, apt::sources()).await,
            "cargo" => cargo.get(FRESH, cargo::sources(self.fetch.clone())).await,
            _ => Err(Error::invalid(
                format!("there is no package group `@{}`", group.escape_debug()),
                format!("use one of @{}", PACKAGE_GROUPS.join(", @")),
            )),
        }
    }
}

/// One tool's last answer, or the run that will give it.
#[derive(Default)]
struct Latest(Mutex<Option<Run>>);

type Run = Shared<BoxFuture<'static, Result<(Sources, Instant)>>>;

impl Latest {
    async fn get(
        &self,
        fresh: Duration,
        ask: impl Future<Output = Result<Sources>> + Send + 'static,
    ) -> Result<Sources> {
        let run = {
            let mut latest = self.0.lock();
            let serves = |run: &Run| run.peek().is_none_or(|it| it.as_ref().is_ok_and(|(_, at)| at.elapsed() < fresh));
            latest.clone().filter(serves).unwrap_or_else(|| {
                let run = ask.map(|answer| Ok((answer?, Instant::now()))).boxed().shared();
                // Driven by a task of its own, a run keeps to its time limit even if every caller has left.
                tokio::spawn(run.clone());
                latest.insert(run).clone()
            })
        };
        run.await.map(|(sources, _)| sources)
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering};

    use super::*;

    #[tokio::test]
    async fn callers_share_a_run_and_only_a_fresh_success_is_kept() {
        let (latest, runs) = (Latest::default(), Arc::new(AtomicUsize::new(0)));
        let ask = |answer: Result<Sources>| {
            let runs = runs.clone();
            async move {
                runs.fetch_add(1, Ordering::Relaxed);
                tokio::task::yield_now().await;
                answer
            }
        };
        let (good, bad) = (|| ask(Ok(Sources::default())), || ask(Err(Error::internal("no"))));
        let (first, second) = tokio::join!(latest.get(FRESH, bad()), latest.get(FRESH, good()));
        assert!(first.is_err() && second.is_err());
        assert!(latest.get(FRESH, good()).await.is_ok() && latest.get(FRESH, bad()).await.is_ok());
        assert_eq!(runs.load(Ordering::Relaxed), 2);
        assert!(latest.get(Duration::ZERO, bad()).await.is_err());
    }
}
