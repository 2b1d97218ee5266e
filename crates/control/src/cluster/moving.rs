//! Moves all that one machine has into a new cluster.

use std::sync::Arc;

use stockade_api::{Code, Error, Result, State};
use stockade_depot::Depot;
use stockade_store::{Luggage, Store};
use stockade_worker::Worker;

use super::SharedKeys;
use crate::lifecycle::to;
use crate::{Control, Settings};

/// How many of each.
#[derive(Default, PartialEq)]
pub struct Moved {
    pub sandboxes: usize,
    pub templates: usize,
    pub snapshots: usize,
    pub volumes: usize,
}

impl Control {
    /// `worker` has the cluster's storage, sealed with the key in `keys`. The machine keeps all that it has, stopped, and
    /// until the last step the cluster's database has nothing.
    pub async fn move_to_cluster(
        single: Store,
        worker: Arc<dyn Worker>,
        settings: Settings,
        sealing_key: &[u8; 32],
        (cluster, depot, keys): (Store, Depot, SharedKeys),
    ) -> Result<Moved> {
        cluster.require_unused().await?;
        depot.list("audit").await?;
        let control = Self::open(single, worker, settings, sealing_key).await?;
        let moved = control.pack(&depot).await;
        control.worker.shut_down().await;
        let (luggage, moved) = moved?;
        cluster.move_in(&control.store, Luggage { keys: keys.sealed(&control.vault)?, ..luggage }).await.map(|()| moved)
    }

    async fn pack(&self, depot: &Depot) -> Result<(Luggage, Moved)> {
        let (mut sandboxes, templates) =
            (self.store.on_worker(self.store.worker().into()).await?, self.store.templates(None).await?);
        let (snapshots, volumes) = (self.store.snapshots(None).await?, self.store.volumes(None).await?);
        sandboxes.retain(|it| it.state != State::Failed);
        let moved = Moved {
            sandboxes: sandboxes.len(),
            templates: templates.len(),
            snapshots: snapshots.len(),
            volumes: volumes.len(),
        };
        if !self.worker.offer().suits_a_cluster && moved != Moved::default() {
            let hint = "save its sandboxes with `stockade export`, remove its sandboxes, snapshots, volumes and templates, and import them afterwards";
            return Err(Error::new(
                Code::Unsupported,
                "a server without root stores files in a form that workers cannot use",
                hint,
            ));
        }
        let mut luggage = Luggage::default();
        for record in sandboxes.iter().filter(|it| it.state != State::Stopped) {
            self.act_unasked(&self.locks.hold(&record.id).await, record, "migrate", to(State::Stopped, record)).await?;
        }
        for template in &templates {
            self.worker.deposit_image(&template.content.parse().map_err(Error::internal)?).await?;
        }
        for record in &sandboxes {
            luggage.sandboxes.push((record.id.clone(), self.deposit(record).await?));
        }
        for snapshot in snapshots {
            self.worker.clone().deposit_snapshot(snapshot.id).await?;
        }
        for (volume, _) in &volumes {
            luggage.volumes.push((volume.id.clone(), self.deposit_volume(volume).await?));
        }
        self.store.interrupt_operations().await?;
        luggage.audit_files = self.deposit_audit(depot).await?;
        Ok((luggage, moved))
    }
}
