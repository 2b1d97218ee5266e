//! Puts network decisions in the audit log, at a rate that a sandbox cannot raise.
//!
//! Nothing of a new kind is allowed without its record. As a sandbox uses up its share, repeats are only counted, then
//! paths are left out, and in the end what is new waits.

use std::collections::{BTreeMap, HashSet};
use std::hash::{BuildHasher, RandomState};
use std::time::Duration;

use parking_lot::Mutex;
use stockade_api::{Denial, Name};
use stockade_policy::{Verdict, Visit};
use tokio::time::Instant;

use crate::denials::Attempt;
use crate::{Egress, NetworkEvent};

/// Records at once, and more each second.
const ALLOWED: (f64, f64) = (4096.0, 1.0);
const REFUSED: (f64, f64) = (256.0, 0.1);
/// What must be left of the first share for these to be recorded.
const FOR_REPEATS: f64 = 3072.0;
const FOR_PATHS: f64 = 2048.0;
const MAX_PATH: usize = 512;
const MAX_SEEN: usize = 8192;
/// In one summary. The rest are counted under `*`.
const MAX_HOSTS: usize = 64;
const SUMMARY_AFTER: Duration = Duration::from_secs(60);

#[derive(Default)]
pub struct Journal(Mutex<State>, RandomState);

#[derive(Default)]
struct State {
    allowed: Share,
    refused: Share,
    seen: HashSet<u64>,
    /// With the time of the first.
    unrecorded: Option<(Instant, BTreeMap<String, [u64; 2]>)>,
}

/// How much of one is used, as of when.
#[derive(Default)]
struct Share(f64, Option<Instant>);

impl Share {
    fn left(&mut self, (size, rate): (f64, f64)) -> f64 {
        let now = Instant::now();
        self.0 = (self.0 - rate * (now - self.1.replace(now).unwrap_or(now)).as_secs_f64()).max(0.0);
        size - self.0
    }

    /// Gives the time until they are paid for.
    fn borrow(&mut self, records: f64) -> Duration {
        self.0 += records;
        Duration::from_secs_f64((-self.left(ALLOWED) / ALLOWED.1).max(0.0))
    }
}

impl State {
    fn count(&mut self, host: &str, port: Option<u16>, is_refused: bool) {
        let (_, hosts) = self.unrecorded.get_or_insert_with(|| (Instant::now(), BTreeMap::new()));
        let name = port.map_or_else(|| host.into(), |port| format!("{host}:{port}"));
        let name = if hosts.len() < MAX_HOSTS || hosts.contains_key(&name) { name } else { "*".into() };
        hosts.entry(name).or_default()[usize::from(is_refused)] += 1;
    }
}

impl Journal {
    /// For the two records of an operation that a sandbox causes.
    pub fn wait_for_operation(&self) -> Duration {
        self.0.lock().allowed.borrow(2.0)
    }

    /// Gives what tells it from others, and how long its record must wait. Nothing if it needs none.
    fn admit(&self, visit: &mut Visit, secrets: &[Name]) -> Option<(u64, Duration)> {
        let mut state = self.0.lock();
        let left = state.allowed.left(ALLOWED);
        visit.path = visit.path.take().filter(|_| left > FOR_PATHS).map(|path| format!("{path:.MAX_PATH$}"));
        let kind = self.1.hash_one((&*visit, secrets));
        if left <= FOR_REPEATS && state.seen.contains(&kind) {
            state.count(&visit.host, visit.port, false);
            return None;
        }
        Some((kind, state.allowed.borrow(1.0)))
    }

    fn mark_seen(&self, kind: u64) {
        let seen = &mut self.0.lock().seen;
        if seen.len() >= MAX_SEEN {
            seen.clear();
        }
        seen.insert(kind);
    }

    fn admit_refusal(&self, denial: &Denial) -> bool {
        let mut state = self.0.lock();
        let has_room = state.refused.left(REFUSED) >= 1.0;
        if has_room {
            state.refused.0 += 1.0
        } else {
            state.count(&denial.host, denial.port, true)
        }
        has_room
    }
}

impl Egress {
    /// Comes before anything is sent, and says whether it had to wait. The error is the reason.
    pub(crate) async fn attest(
        &self,
        attempt: Attempt<'_>,
        verdict: &Verdict,
        secrets: Vec<Name>,
    ) -> Result<bool, String> {
        let (overseer, mut visit) = (&self.around.overseer, attempt.visit(false));
        let admitted = self.journal.admit(&mut visit, &secrets);
        let wait = admitted.map(|(_, wait)| wait).filter(|wait| !wait.is_zero());
        if let Some(wait) = wait {
            tokio::time::sleep(wait).await;
        }
        overseer.may_send(&self.owner).await.map_err(|error| error.message)?;
        if let Some((kind, _)) = admitted {
            let attested =
                overseer.attest(&self.owner, NetworkEvent::Allowed { visit, rule: verdict.reason(), secrets });
            attested.await.map_err(|_| "the server cannot write its audit log")?;
            self.journal.mark_seen(kind);
        }
        Ok(wait.is_some())
    }

    /// It is refused whether or not that can be recorded.
    pub(crate) fn attest_refusal(&self, denial: &Denial) -> Option<impl Future<Output = ()> + use<>> {
        let (overseer, owner) = (self.around.overseer.clone(), self.owner.clone());
        let event = self.journal.admit_refusal(denial).then(|| NetworkEvent::Refused(denial.clone()))?;
        Some(async move { drop(overseer.attest(&owner, event).await) })
    }

    pub(crate) async fn summarise(&self, at_once: bool) {
        let due = self.journal.0.lock().unrecorded.take_if(|(since, _)| at_once || since.elapsed() >= SUMMARY_AFTER);
        if let Some((_, hosts)) = due {
            let _ = self.around.overseer.attest(&self.owner, NetworkEvent::Summary(hosts)).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_flood_is_counted_or_made_to_wait_and_no_new_host_goes_unrecorded() {
        let mut random = fastrand::Rng::with_seed(8);
        for hosts in [1, 50, 20_000] {
            let (journal, mut recorded, mut at_once, mut named) = (Journal::default(), 0, 0, HashSet::new());
            for _ in 0..20_000 {
                let (host, path) = (format!("h{}", random.u32(..hosts)), Some(format!("/{}", random.u32(..))));
                let mut visit = Visit { is_refused: false, host, port: Some(443), method: None, path, secret: None };
                match journal.admit(&mut visit, &[]) {
                    Some((kind, wait)) => {
                        journal.mark_seen(kind);
                        named.insert(visit.host);
                        (recorded, at_once) = (recorded + 1, at_once + u64::from(wait.is_zero()));
                    }
                    None => assert!(named.contains(&visit.host)),
                }
            }
            let (_, summary) = journal.0.lock().unrecorded.take().unwrap();
            assert_eq!(recorded + summary.values().map(|counts| counts[0]).sum::<u64>(), 20_000);
            assert!(at_once < 4200 && summary.len() <= MAX_HOSTS + 1, "{at_once}");
        }
    }
}
