//! Chooses a worker: the one where a sandbox was last seen, or else by what each has lately said of itself.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use serde::Deserialize;
use sha2::{Digest, Sha256};
use stockade_api::Tier;
use stockade_cluster::{Links, STATUS_PATH, Status};

use super::route::Aim;

const ASK_EVERY: Duration = Duration::from_secs(1);
const ANSWER_WITHIN: Duration = Duration::from_secs(2);
/// A worker that has the template is chosen until it is so much fuller than one that would have to fetch it.
const WORTH_OF_A_TEMPLATE: f64 = 0.1;
/// Memory counts in steps, so that its noise does not outweigh the count of sandboxes.
const MEMORY_STEP: f64 = 0.05;
const REMEMBERED: usize = 250_000;

/// The newer half and the older.
#[derive(Default)]
pub struct Homes(Mutex<[HashMap<String, String>; 2]>);

impl Homes {
    pub fn get(&self, key: &str) -> Option<String> {
        self.0.lock().iter().find_map(|half| half.get(key)).cloned()
    }

    pub fn set(&self, key: &str, worker: &str) {
        let [newer, older] = &mut *self.0.lock();
        if newer.get(key).is_none_or(|known| known != worker) {
            if newer.len() >= REMEMBERED {
                *older = std::mem::take(newer);
            }
            newer.insert(key.into(), worker.into());
        }
    }
}

/// As far as a create says. What its policy adds, a worker's refusal tells.
#[derive(Default, Deserialize)]
pub struct Wants {
    tier: Option<Tier>,
    gpus: Option<usize>,
    #[serde(alias = "templateID")]
    template: Option<String>,
}

impl Wants {
    pub fn of(json: Option<&[u8]>) -> Self {
        json.and_then(|it| serde_json::from_slice(it).ok()).unwrap_or_default()
    }

    /// The lowest goes first: by whether it will refuse, and then by how full it is.
    fn rank(&self, status: Option<&Status>) -> (u8, f64) {
        let Some(status) = status else { return (3, 0.0) };
        let lacks = self.tier.is_some_and(|tier| !status.tiers.contains(&tier)) || self.gpus > Some(status.free_gpus);
        let is_full = !status.takes_sandboxes || status.awake >= status.capacity;
        let is_cached = self.template.as_ref().is_some_and(|name| status.templates.contains(name));
        let fullness = status.awake as f64 / status.capacity.max(1) as f64
            + (status.memory_used / MEMORY_STEP).floor() * MEMORY_STEP;
        (if lacks { 2 } else { is_full.into() }, fullness - if is_cached { WORTH_OF_A_TEMPLATE } else { 0.0 })
    }
}

pub struct Placement {
    links: Links,
    /// Of those that answer, with what has been placed since.
    statuses: Mutex<HashMap<String, Status>>,
    turn: AtomicUsize,
}

impl Placement {
    pub fn new(links: Links) -> Self {
        Self { links, statuses: Mutex::default(), turn: AtomicUsize::default() }
    }

    pub async fn ask_all(&self) {
        let alive = self.links.pods.alive();
        self.statuses.lock().retain(|name, _| alive.contains(name));
        let ask = |name: String| async move {
            match self.links.ask(&name, STATUS_PATH, Vec::new(), ANSWER_WITHIN).await {
                Ok(status) => drop(self.statuses.lock().insert(name, status)),
                Err(error) => self
                    .statuses
                    .lock()
                    .remove(&name)
                    .into_iter()
                    .for_each(|_| tracing::warn!(%error, "a worker is passed over")),
            }
        };
        join_all(alive.into_iter().map(ask)).await;
    }

    pub async fn keep_asking(self: Arc<Self>) {
        loop {
            tokio::time::sleep(ASK_EVERY).await;
            self.ask_all().await;
        }
    }

    /// One that is likely to refuse is still chosen if there is no other, since it can say why.
    pub fn choose(&self, aim: &Aim, wants: &Wants, refusers: &[String]) -> Option<String> {
        let (mut names, staying) = (self.links.pods.alive(), self.links.pods.staying());
        names.retain(|name| !refusers.contains(name));
        if names.iter().any(|name| staying.binary_search(name).is_ok()) {
            names.retain(|name| staying.binary_search(name).is_ok());
        }
        let (mut statuses, turn) = (self.statuses.lock(), self.turn.fetch_add(1, Ordering::Relaxed));
        let chosen = best(names, &statuses, aim, wants, turn)?;
        statuses.get_mut(&chosen).filter(|_| *aim == Aim::New).into_iter().for_each(|status| status.awake += 1);
        Some(chosen)
    }
}

fn best(
    mut names: Vec<String>,
    statuses: &HashMap<String, Status>,
    aim: &Aim,
    wants: &Wants,
    turn: usize,
) -> Option<String> {
    if *aim != Aim::New {
        let is_open = |name: &String| statuses.get(name).is_some_and(|status| status.takes_sandboxes);
        if names.iter().any(is_open) {
            names.retain(is_open);
        }
    }
    let start = turn.checked_rem(names.len())?;
    names.rotate_left(start);
    match aim {
        // Few texts move when a worker comes or goes.
        Aim::Usual(text) => return names.into_iter().max_by_key(|name| Sha256::digest(format!("{name} {text}"))),
        Aim::New => {}
        // The emptier of two, since it may come to wake a sandbox, and no one worker gets them all.
        Aim::Sandbox(_) => names.truncate(2),
        Aim::Worker(_) | Aim::Any => names.truncate(1),
    }
    let rank = |name: &String| wants.rank(statuses.get(name));
    names.into_iter().min_by(|one, other| rank(one).partial_cmp(&rank(other)).unwrap_or(std::cmp::Ordering::Equal))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_create_goes_to_the_emptiest_worker_that_can_take_it_or_to_one_that_has_its_template() {
        let usual = Status { takes_sandboxes: true, capacity: 100, tiers: vec![Tier::Container], ..Status::default() };
        let statuses = HashMap::from([
            ("draining".into(), Status { takes_sandboxes: false, ..usual.clone() }),
            ("short of memory".into(), Status { memory_used: 0.9, ..usual.clone() }),
            ("emptiest".into(), Status { awake: 1, ..usual.clone() }),
            ("cached".into(), Status { awake: 9, templates: vec!["near".into()], ..usual.clone() }),
            (
                "gvisor".into(),
                Status { awake: 50, tiers: vec![Tier::Gvisor], templates: vec!["far".into()], ..usual.clone() },
            ),
            ("gpu".into(), Status { awake: 99, free_gpus: 2, ..usual.clone() }),
            ("full".into(), Status { awake: 100, free_gpus: 8, ..usual }),
        ]);
        for (json, chosen) in [
            ("{}", "emptiest"),
            ("no JSON", "emptiest"),
            (r#"{"template": "near"}"#, "cached"),
            (r#"{"templateID": "near"}"#, "cached"),
            (r#"{"template": "far"}"#, "emptiest"),
            (r#"{"tier": "gvisor"}"#, "gvisor"),
            (r#"{"gpus": 2}"#, "gpu"),
            (r#"{"gpus": 3}"#, "full"),
        ] {
            for turn in 0..8 {
                let names = statuses.keys().cloned().chain(["silent".into()]).collect();
                assert_eq!(
                    best(names, &statuses, &Aim::New, &Wants::of(Some(json.as_bytes())), turn).unwrap(),
                    chosen,
                    "{json}"
                );
            }
        }
    }
}
