//! Moves a sandbox's files between its worker and the cluster's storage, and the sandbox between workers.
//!
//! Only a sandbox that no worker has can be taken. Its worker lets it go once it is stopped and stored, and the cluster
//! takes it from a worker that is lost.

use std::time::Instant;

use stockade_api::{Code, Error, Recovery, Result, SnapshotId, State};
use stockade_store::{Change, NO_WORKER, Salvage, SandboxRecord, SnapshotRecord, StoredCopy, now};
use stockade_worker::{Footing, object};

use crate::lifecycle::{blueprint, require_alive, to, warn_at};
use crate::locks::Held;
use crate::operation::Operation;
use crate::{Caller, Control, time_at, time_now};

/// It goes back to the newer of its last stop and its last snapshot.
fn salvaged(record: &SandboxRecord, snapshot: Option<SnapshotRecord>, mut operation: Operation) -> Salvage {
    let of_snapshot = snapshot.map(|it| StoredCopy {
        object: object::snapshot(&it.id),
        saved_at: it.created_at,
        bytes: it.size_bytes,
        awaits_review: record.settings.workspace.is_some(),
        snapshot: Some(it.id),
    });
    let copy = record.copy.clone().into_iter().chain(of_snapshot).max_by_key(|it| it.saved_at);
    let from = copy.filter(|_| !record.settings.ephemeral).map(|copy| {
        let recovery =
            Recovery { lost_at: time_now(), saved_at: time_at(copy.saved_at), snapshot: copy.snapshot.clone() };
        (copy, recovery)
    });
    let change = match from {
        Some(_) => to(State::Stopped, record),
        None => Change { failure: Some("it was lost with its worker".into()), ..to(State::Failed, record) },
    };
    operation.intent.detail = change.state.to_string();
    operation.note(serde_json::json!({ "recovered": from.as_ref().map(|(_, recovery)| recovery) }));
    Salvage {
        change: Change { warn_at: warn_at(record, &change), ending: Some(operation.ending("ok")), ..change },
        from,
    }
}

impl Control {
    /// Fails if another worker has it, and takes it if none does.
    pub(crate) async fn own(&self, held: &Held<'_>, record: SandboxRecord) -> Result<SandboxRecord> {
        let (record, moving) = (self.within_reach(record)?, || Error::moving(format_args!("sandbox {}", held.id)));
        if record.worker != NO_WORKER {
            return Ok(record);
        }
        let claim = async {
            self.require_open()?;
            let record = self.salvage(record).await?.ok_or_else(moving)?;
            // What an earlier turn here has left is out of date.
            self.worker.delete(&held.id).await?;
            self.store.claim(record).await?.ok_or_else(moving)
        };
        Box::pin(claim).await
    }

    /// For one that no worker has. Nothing if it has changed meanwhile.
    async fn salvage(&self, record: SandboxRecord) -> Result<Option<SandboxRecord>> {
        if record.is_stored || matches!(record.state, State::Failed | State::Deleted) {
            return Ok(Some(record));
        }
        let operation = Operation::new(&Caller::system(record.project.clone()), "lost", "")?.on(&record.id);
        self.store.salvage(record, move |record, snapshot| salvaged(record, snapshot, operation.clone())).await
    }

    pub(super) async fn salvage_all(&self) -> Result<()> {
        self.store.salvage_volumes().await?;
        for record in self.store.orphans().await? {
            // Nobody has heard of a create that was cut off, and a `run` has ended with its connection.
            let (id, is_over) = (
                record.id.clone(),
                matches!(record.state, State::Creating | State::Deleted) || record.settings.ephemeral,
            );
            if self.salvage(record).await?.is_some() && is_over {
                self.destroy(&self.locks.hold(&id).await).await?;
            }
        }
        Ok(())
    }

    /// The record of one that is alive, with its files on this worker.
    pub(crate) async fn present(&self, held: &Held<'_>) -> Result<SandboxRecord> {
        let record = require_alive(self.current(held).await?)?;
        self.or_let_go(held, self.fetch(held, record).await).await
    }

    pub(crate) async fn fetch(&self, held: &Held<'_>, mut record: SandboxRecord) -> Result<SandboxRecord> {
        let Some((cluster, copy)) = self.cluster.as_ref().zip(record.copy.clone()).filter(|_| record.is_stored) else {
            return Ok(record);
        };
        cluster.needed.lock().insert(record.id.to_string(), Instant::now());
        if self.worker.state_of(&record.id).await.is_none() {
            // While no worker had it, none kept its policy up to date.
            record = self.follow_policy(held, record).await?;
            if record.settings.gpus.is_empty() {
                record = self.give_gpus(record).await?;
            }
            self.worker.clone().fetch_sandbox(blueprint(&record)?, copy.object).await?;
        }
        Ok(record)
    }

    /// For one that is about to be judged by its policy, which nobody keeps up to date while no worker has it.
    pub(crate) async fn with_current_policy(&self, record: SandboxRecord) -> Result<SandboxRecord> {
        if record.settings.follows.is_none() || self.owns(&record) && !record.is_stored {
            return Ok(record);
        }
        let follow = self.to_the_end(async move |control| {
            let held = control.locks.hold(&record.id).await;
            control.follow_policy(&held, control.current(&held).await?).await
        });
        Box::pin(follow).await
    }

    /// If this worker lacks what a stopped sandbox needs, another gets its turn.
    pub(crate) async fn or_let_go<T>(&self, held: &Held<'_>, result: Result<T>) -> Result<T> {
        match result.map_err(Error::for_another_worker) {
            Err(error)
                if self.cluster.is_some()
                    && error.elsewhere.is_some()
                    && Box::pin(self.let_go(held)).await.is_err() =>
            {
                Err(Error { elsewhere: None, ..error })
            }
            result => result,
        }
    }

    /// For one that is stopped or has failed.
    pub(super) async fn let_go(&self, held: &Held<'_>) -> Result<()> {
        self.put_away(held).await?;
        let record = self.current(held).await?;
        if !(record.is_stored || record.state == State::Failed) || !self.store.release(record).await? {
            return Err(Error::new(Code::Conflict, format!("sandbox {} is in use", held.id), "stop it first"));
        }
        self.worker.delete(&held.id).await
    }

    /// Has the storage hold a stopped sandbox's files as they are now.
    pub(crate) async fn put_away(&self, held: &Held<'_>) -> Result<()> {
        let Some(cluster) = &self.cluster else { return Ok(()) };
        let record = self.current(held).await?;
        if record.state != State::Stopped || record.is_stored {
            return Ok(());
        }
        let turn = cluster.deposits.acquire().await;
        let copy = self.deposit(&record).await.map_err(|error| Error {
            message: format!(
                "sandbox {} has stopped, and its files are only on its worker so far: {}",
                held.id, error.message
            ),
            ..error
        })?;
        drop(turn);
        let unneeded = if self.store.set_copy(record.clone(), copy.clone()).await? { record.copy } else { Some(copy) };
        self.discard_copy(unneeded).await;
        Ok(())
    }

    pub(super) async fn deposit(&self, record: &SandboxRecord) -> Result<StoredCopy> {
        let (id, object, saved_at) = (&record.id, object::sandbox(&record.id)?, now());
        let (bytes, awaits_review) = (self.worker.disk_bytes(id).await?, self.worker.awaits_review(id).await);
        self.worker.clone().deposit_sandbox(id.clone(), object.clone()).await?;
        Ok(StoredCopy { object, saved_at, bytes, awaits_review, snapshot: None })
    }

    /// A snapshot's object stays for as long as the snapshot does.
    pub(crate) async fn discard_copy(&self, copy: Option<StoredCopy>) {
        if let Some((cluster, copy)) = self.cluster.as_ref().zip(copy.filter(|it| it.snapshot.is_none())) {
            cluster.discard(&copy.object).await;
        }
    }

    /// Comes before anything in a stopped sandbox's folder changes.
    pub(crate) async fn unstore(&self, _: &Held<'_>, record: &SandboxRecord) -> Result<()> {
        match !record.is_stored || self.store.mark_unstored(record.id.clone()).await? {
            true => Ok(()),
            false => Err(Error::moving(format_args!("sandbox {}", record.id))),
        }
    }

    /// For a sandbox that is about to take its files.
    pub(crate) async fn fetch_snapshot(&self, id: &SnapshotId, record: &SandboxRecord) -> Result<()> {
        let Some(cluster) = &self.cluster else { return Ok(()) };
        let (_held, it) = (cluster.files.hold(&id.to_string()).await, blueprint(record)?);
        cluster.needed.lock().insert(id.to_string(), Instant::now());
        self.worker
            .clone()
            .fetch_snapshot(id.clone(), Footing { project: it.project, image: it.image, workspace: it.workspace })
            .await
    }
}
