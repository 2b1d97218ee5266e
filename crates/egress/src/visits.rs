//! Tells the overseer of each new kind of thing that a sandbox does, within bounds.

use std::collections::HashSet;
use std::hash::{BuildHasher, RandomState};

use parking_lot::Mutex;
use stockade_policy::Visit;

use crate::Egress;

const MAX_REFUSED: usize = 256;
/// Further visits are kept without their paths.
const MAX_WITH_PATHS: usize = 2048;
const MAX_ALLOWED: usize = 4096;
const MAX_PATH: usize = 1024;

/// The hashes of the allowed visits, and of the refused.
#[derive(Default)]
pub struct Visits(Mutex<[HashSet<u64>; 2]>, RandomState);

impl Visits {
    fn admit(&self, mut visit: Visit) -> Option<Visit> {
        let mut all = self.0.lock();
        let (seen, most) = if visit.is_refused { (&mut all[1], MAX_REFUSED) } else { (&mut all[0], MAX_ALLOWED) };
        if seen.contains(&self.1.hash_one(&visit)) {
            return None;
        }
        visit.path = visit.path.filter(|path| path.len() <= MAX_PATH && seen.len() < MAX_WITH_PATHS);
        (seen.len() < most && seen.insert(self.1.hash_one(&visit))).then_some(visit)
    }
}

impl Egress {
    pub(crate) async fn note(&self, visit: Visit) {
        if let Some(visit) = self.visits.admit(visit) {
            self.around.overseer.record(&self.owner, visit).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn endless_paths_end_in_one_visit_without_a_path() {
        let (visits, host) = (Visits::default(), String::from("a.test"));
        let visit = |number| Visit {
            is_refused: false,
            host: host.clone(),
            port: Some(443),
            method: Some("GET".into()),
            path: Some(format!("/{number}")),
            secret: None,
        };
        let kept: Vec<Visit> = (0..9000).chain(0..9).filter_map(|number| visits.admit(visit(number))).collect();
        assert_eq!((kept.len(), &kept[MAX_WITH_PATHS].path), (MAX_WITH_PATHS + 1, &None));
    }
}
