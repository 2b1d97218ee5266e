//! The state machine. Every change of a sandbox's state goes through [`Control::change`], but for an isolate's
//! start and end.
//!
//! The store changes first and the worker second, so after a crash in between, reconciling finishes the job.

use stockade_api::{Code, Error, OnIdle, Result, SandboxId, State};
use stockade_store::{Change, SandboxRecord, event, now};
use stockade_worker::{Blueprint, Traffic};

use crate::locks::Held;
use crate::operation::{Operation, facts};
use crate::{Caller, Control};

/// A warning comes a fifth of the time ahead, and no earlier than this.
const LONGEST_WARNING_MS: i64 = 24 * 3600 * 1000;

fn allows(from: State, to: State) -> bool {
    use State::*;
    matches!(
        (from, to),
        (Creating | Paused | Stopped, Running)
            | (Running, Paused)
            // These only move a deadline.
            | (Running, Running)
            | (Paused, Paused)
            // From `Creating` this is an import, and from `Stopped` it only drops a deadline that has passed.
            | (Creating | Running | Paused | Stopped, Stopped)
            | (Creating | Running | Paused | Stopped, Failed)
            | (Creating | Running | Paused | Stopped | Failed, Deleted)
    )
}

/// A change of state that keeps the sandbox's `ttl_s` running. Its retention runs for as long as it is stopped, and
/// with a lease, paused.
pub fn to(state: State, record: &SandboxRecord) -> Change {
    let lapses_at = match (record.state, state) {
        (State::Stopped, State::Stopped) => record.lapses_at,
        (_, State::Stopped) => deadline(record.settings.retention_s),
        (_, State::Paused) if record.settings.lease.is_some() => deadline(record.settings.retention_s),
        (from, State::Running) => deadline(record.settings.lease.as_ref().map(|it| crate::leases::running_s(it, from))),
        _ => None,
    };
    Change {
        state,
        ends_at: record.ends_at,
        lapses_at,
        warn_at: None,
        failure: None,
        only_if_idle: false,
        ending: None,
        next: None,
        reading: None,
    }
}

/// Each deadline gets one warning, but a lease, which its client is moving all the time.
pub fn warn_at(record: &SandboxRecord, change: &Change) -> Option<i64> {
    let earlier = |state, ends_at: Option<i64>, lapses_at: Option<i64>| {
        ends_at.into_iter().chain(lapses_at.filter(|_| state != State::Running)).min()
    };
    let expiry = earlier(change.state, change.ends_at, change.lapses_at)
        .filter(|_| !matches!(change.state, State::Failed | State::Deleted))?;
    match record.state != State::Creating && earlier(record.state, record.ends_at, record.lapses_at) == Some(expiry) {
        true => record.warn_at,
        false => Some(expiry - ((expiry - now()) / 5).clamp(0, LONGEST_WARNING_MS)),
    }
}

/// Fails for a sandbox that has no files.
pub fn require_alive(record: SandboxRecord) -> Result<SandboxRecord> {
    match record.state {
        State::Running | State::Paused | State::Stopped => Ok(record),
        State::Deleted => Err(Error::sandbox_not_found(&record.id)),
        State::Creating | State::Failed => {
            let why = record.failure.as_deref().unwrap_or("its creation did not finish");
            let message = format!("sandbox {} has failed: {why}", record.id);
            Err(Error::new(Code::SandboxNotRunning, message, "delete it and create another"))
        }
    }
}

pub fn blueprint(record: &SandboxRecord) -> Result<Blueprint> {
    let (id, project, settings) = (record.id.clone(), record.project.clone(), &record.settings);
    Ok(Blueprint {
        id,
        tier: settings.tier,
        project,
        image: settings.image.as_ref().map(|image| image.content.parse()).transpose().map_err(Error::internal)?,
        limits: record.limits,
        gpus: settings.gpus.clone(),
        workspace: settings.workspace.clone(),
        volumes: settings.volumes.clone(),
        snapshot: settings.snapshot.clone(),
        is_paused: record.state == State::Paused,
        grant: settings.grant.clone(),
        traffic: Traffic { sent_bytes: record.sent_bytes, received_bytes: record.received_bytes },
    })
}

/// Whether it has a lease that ends in its deletion.
pub fn is_doomed(record: &SandboxRecord) -> bool {
    record.settings.lease.as_ref().is_some_and(|lease| lease.ending() == State::Deleted)
}

/// When a time to live that starts now ends.
pub fn deadline(ttl_s: Option<u64>) -> Option<i64> {
    ttl_s.map(|seconds| now() + 1000 * seconds as i64)
}

impl Control {
    /// Gives the new record, or nothing if the change was only for an idle sandbox and a request has come.
    pub(crate) async fn try_change(
        &self,
        _: &Held<'_>,
        record: &SandboxRecord,
        change: Change,
    ) -> Result<Option<SandboxRecord>> {
        if !allows(record.state, change.state) {
            return Err(Error::internal(format_args!(
                "sandbox {} cannot go from {} to {}",
                record.id, record.state, change.state
            )));
        }
        let reading = self.last_reading(record, change.state).await;
        self.store.change_state(record.clone(), Change { warn_at: warn_at(record, &change), reading, ..change }).await
    }

    pub(crate) async fn change(
        &self,
        held: &Held<'_>,
        record: &SandboxRecord,
        change: Change,
    ) -> Result<SandboxRecord> {
        let changed = self.try_change(held, record, change).await?;
        changed.ok_or_else(|| Error::internal(format_args!("sandbox {} was changed by another server", record.id)))
    }

    /// The record as it is now, while nobody else can change its state. In a cluster, it is then this worker's.
    pub(crate) async fn current(&self, held: &Held<'_>) -> Result<SandboxRecord> {
        self.own(held, self.store.sandbox(held.id.clone()).await?.ok_or_else(|| Error::sandbox_not_found(&held.id))?)
            .await
    }

    /// Deletes a sandbox in any state. One that is gone already is no error.
    pub(crate) async fn destroy(&self, held: &Held<'_>) -> Result<()> {
        let mut copy = None;
        if let Some(record) = self.store.sandbox(held.id.clone()).await? {
            let record = self.own(held, record).await?;
            if record.state != State::Deleted {
                self.change(held, &record, to(State::Deleted, &record)).await?;
            }
            copy = record.copy;
        }
        self.approvals.withdraw_all(&held.id);
        self.worker.delete(&held.id).await?;
        self.store.remove_sandbox(held.id.clone()).await?;
        self.discard_copy(copy).await;
        Ok(())
    }

    /// Has the worker catch up with a state that the store has just entered.
    pub(crate) async fn carry_out(&self, held: &Held<'_>, state: State) -> Result<()> {
        match state {
            State::Stopped if self.cluster.is_some() && self.worker.state_of(&held.id).await.is_none() => Ok(()),
            State::Stopped => self.worker.stop(&held.id).await.and(self.store.flush().await),
            State::Paused => {
                let Err(error) = self.worker.set_paused(&held.id, true).await else { return Ok(()) };
                let record = self.current(held).await?;
                self.change(held, &record, to(State::Running, &record)).await.and(Err(error))
            }
            State::Failed => self.worker.delete(&held.id).await,
            State::Deleted => self.destroy(held).await,
            State::Creating | State::Running => Ok(()),
        }
    }

    /// Waits for a sandbox that is being created, and wakes one that is paused or stopped.
    pub(crate) async fn ensure_running(&self, record: SandboxRecord) -> Result<SandboxRecord> {
        if record.state == State::Running && self.owns(&record) {
            return Ok(record);
        }
        let held = self.locks.hold(&record.id).await;
        Box::pin(self.enter_state(&held, State::Running)).await
    }

    /// The same, but a sandbox's own token wakes it only if its lease says so.
    pub(crate) async fn ensure_running_for(&self, caller: &Caller, record: SandboxRecord) -> Result<SandboxRecord> {
        if record.state == State::Running || caller.actor != crate::leases::TOKEN_ACTOR {
            return self.ensure_running(record).await;
        }
        let held = self.locks.hold(&record.id).await;
        crate::leases::require_awake(&self.current(&held).await?)?;
        Box::pin(self.enter_state(&held, State::Running)).await
    }

    /// Takes a sandbox to `running`, `paused` or `stopped`. A pause leaves a stopped one as it is.
    pub(crate) async fn enter_state(&self, held: &Held<'_>, state: State) -> Result<SandboxRecord> {
        let mut record = require_alive(self.current(held).await?)?;
        if state == State::Running && record.state != State::Running && is_doomed(&record) {
            record.settings.lease.iter_mut().for_each(|lease| lease.returns_to = Some(record.state));
            self.store.set_settings(record.id.clone(), &record.settings).await?;
        }
        match (record.state, state) {
            (State::Stopped, State::Running) => self.or_let_go(held, self.wake(held, &record).await).await,
            (State::Paused, State::Running) => {
                if !self.worker.has_machine(&record.id).await {
                    record = self.note_versions(record).await?;
                }
                self.worker.set_paused(&record.id, false).await?;
                let resumed = self.change(held, &record, to(state, &record)).await;
                if resumed.is_err() {
                    self.worker.set_paused(&record.id, true).await?;
                }
                resumed
            }
            // An earlier stop may have failed halfway.
            (State::Stopped, State::Stopped) => self.carry_out(held, state).await.map(|()| record),
            (State::Stopped, _) => Ok(record),
            (from, _) if from == state => Ok(record),
            _ => {
                let changed = self.change(held, &record, to(state, &record)).await?;
                self.carry_out(held, state).await.map(|()| changed)
            }
        }
    }

    /// The worker goes first here, so that no request finds the sandbox `running` before it is.
    async fn wake(&self, held: &Held<'_>, record: &SandboxRecord) -> Result<SandboxRecord> {
        self.require_open()?;
        self.store.require_room_to_wake(record).await?;
        let record = self.note_versions(record.clone()).await?;
        Box::pin(self.fetch_volumes(&record)).await?;
        let record = &Box::pin(self.fetch(held, record)).await?;
        // Beyond a budget it wakes only so that its files can be reached.
        let is_halted = self.note_budget(held, &mut record.clone()).await?.is_some();
        self.worker.start(&record.id, if is_halted { Default::default() } else { self.launch(record).await? }).await?;
        let ends_at = record.ends_at.or_else(|| deadline(record.settings.ttl_s));
        let woken = self.change(held, record, Change { ends_at, ..to(State::Running, record) }).await;
        if woken.is_err() {
            self.worker.stop(&record.id).await?;
        }
        woken
    }

    /// For one that is about to start, perhaps on a newer kernel than the last time.
    async fn note_versions(&self, mut record: SandboxRecord) -> Result<SandboxRecord> {
        let versions = self.worker.check_tier(record.settings.tier).await?.versions;
        if versions != record.settings.versions {
            let facts = facts(serde_json::json!({ "versions": versions }));
            self.store.add_event(event("versions", &record.project, "system", Some(&record.id), facts)).await?;
            record.settings.versions = versions;
            self.store.set_settings(record.id.clone(), &record.settings).await?;
        }
        Ok(record)
    }

    /// Whether the timers must keep this sandbox's files, because its workspace holds work that nobody has taken.
    pub(crate) async fn holds_work(&self, record: &SandboxRecord) -> bool {
        match record.copy.as_ref().filter(|_| record.is_stored) {
            _ if record.settings.ephemeral => false,
            Some(copy) => copy.awaits_review,
            None => self.worker.awaits_review(&record.id).await,
        }
    }

    /// For one that may have just stopped awaiting review, and that no timer could delete or warn of until now.
    pub(crate) async fn restart_timers(&self, held: &Held<'_>) -> Result<()> {
        let record = self.current(held).await?;
        match record.settings.retention_s.filter(|_| record.state == State::Stopped) {
            None if record.ends_at.is_some() && record.warn_at.is_none() => self.warn_of_expiry(record).await,
            None => Ok(()),
            seconds => self
                .change(held, &record, Change { lapses_at: deadline(seconds), ..to(State::Stopped, &record) })
                .await
                .map(drop),
        }
    }

    /// Whether it is kept, stopped, when its processes end unasked.
    pub(crate) async fn outlives_its_processes(&self, record: &SandboxRecord) -> bool {
        let is_meant_to_last = record.name.is_some()
            || record.state == State::Paused
            || record.settings.on_idle != OnIdle::Delete && !is_doomed(record);
        is_meant_to_last && !record.settings.ephemeral || self.holds_work(record).await
    }

    /// For a running or paused sandbox whose processes are gone.
    pub(crate) async fn after_loss(&self, held: &Held<'_>, record: &SandboxRecord, has_disk: bool) -> Result<()> {
        let keep = has_disk && self.outlives_its_processes(record).await;
        let failure =
            if has_disk { "its processes were killed from outside, or the host restarted" } else { "its disk is gone" };
        let change = match keep {
            true => to(State::Stopped, record),
            false => Change { failure: Some(failure.into()), ..to(State::Failed, record) },
        };
        self.act_unasked(held, record, "lost", change).await
    }

    /// Makes a change that no caller asked for, as a recorded operation.
    pub(crate) async fn act_unasked(
        &self,
        held: &Held<'_>,
        record: &SandboxRecord,
        why: &'static str,
        change: Change,
    ) -> Result<()> {
        let (system, state) = (Caller::system(record.project.clone()), change.state);
        let operation = self.begin(Operation::new(&system, why, state)?.on(&record.id)).await?;
        let done = match self.try_change(held, record, change).await {
            Ok(Some(_)) => self.carry_out(held, state).await,
            Ok(None) => {
                self.finish(operation, "in_use".into()).await;
                return Ok(());
            }
            Err(error) => Err(error),
        };
        self.conclude(operation, done).await
    }

    /// Deletes a sandbox for a caller, as a recorded operation.
    pub(crate) async fn delete_by_id(&self, caller: &Caller, id: &SandboxId) -> Result<()> {
        let operation = self.begin(Operation::new(caller, "delete", "")?.on(id)).await?;
        let destroyed = self.destroy(&self.locks.hold(id).await).await;
        self.conclude(operation, destroyed).await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_state_can_be_deleted_and_nothing_comes_back() {
        for &state in State::ALL {
            assert_eq!(allows(state, State::Deleted), state != State::Deleted);
            assert!(!allows(State::Deleted, state) && !allows(state, State::Creating));
            assert_eq!(allows(State::Failed, state), state == State::Deleted);
        }
    }
}
