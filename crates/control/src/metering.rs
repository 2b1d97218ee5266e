//! Reads each sandbox's counters every second, and writes down those that have moved.

use std::collections::{HashMap, HashSet, VecDeque};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use stockade_api::{Error, Page, Result, SandboxId, SandboxUsage, State, Usage, UsageQuery};
use stockade_store::{Account, Measure, Reading, SandboxRecord, now};
use tokio::time::MissedTickBehavior;

use crate::cluster::Errand;
use crate::{Caller, Control, time_at};

const TICK: Duration = Duration::from_secs(1);
const RECENT_S: usize = 300;
/// One that has been still for the first time is read only once in the second. Its CPU time is a counter, so none is lost.
const STILL_MS: [(i64, i64); 2] = [(4900, 4900), (30_000, 14_900)];
/// Less CPU time than this, and less change in memory than this part of it, wait for a later write.
const NOTICEABLE: (u64, u64) = (1_000_000, 100);
const DISK_EVERY: Duration = Duration::from_secs(10);
/// Requests wait for the store no longer than so many accounts take.
const BATCH: usize = 16;

#[derive(Default)]
pub struct Gauges {
    awake: Mutex<HashMap<SandboxId, Gauge>>,
    /// Those whose disks may have changed since they were measured.
    stale_disks: Mutex<HashSet<SandboxId>>,
}

/// Whether it is the agent's word, and then cores and MiB by the second.
type Recent = (bool, Vec<f32>, Vec<f32>);

struct Gauge {
    last: Reading,
    written: Reading,
    /// When it last moved, or was given a command.
    stirred_at: i64,
    is_self_reported: bool,
    /// Cores and MiB, by the second.
    recent: VecDeque<(f32, f32)>,
}

impl Gauges {
    pub fn stir(&self, id: &SandboxId) {
        self.awake.lock().get_mut(id).into_iter().for_each(|gauge| gauge.stirred_at = now());
    }

    pub fn recent(&self, id: &SandboxId, seconds: usize) -> Recent {
        let awake = self.awake.lock();
        let Some(gauge) = awake.get(id) else { return Recent::default() };
        let recent = gauge.recent.iter().skip(gauge.recent.len().saturating_sub(seconds));
        let (cpus, mib) =
            recent.map(|(cpus, mib)| ((cpus * 1000.0).round() / 1000.0, (mib * 10.0).round() / 10.0)).unzip();
        (gauge.is_self_reported, cpus, mib)
    }

    /// Returns whether it is worth writing down.
    fn take(&self, id: &SandboxId, reading: Reading, is_self_reported: bool) -> bool {
        let mut awake = self.awake.lock();
        let Some(gauge) = awake.get_mut(id) else {
            let gauge = Gauge {
                last: reading,
                written: reading,
                stirred_at: reading.at,
                is_self_reported,
                recent: VecDeque::new(),
            };
            return awake.insert(id.clone(), gauge).is_none();
        };
        let (last, written) = (std::mem::replace(&mut gauge.last, reading), gauge.written);
        let ms = (reading.at - last.at).max(1);
        let point = (
            reading.cpu_ns.saturating_sub(last.cpu_ns) as f32 / 1e6 / ms as f32,
            reading.memory_bytes as f32 / 1048576.0,
        );
        gauge.recent.extend(std::iter::repeat_n(point, ((ms as usize + 500) / 1000).clamp(1, RECENT_S)));
        gauge.recent.drain(..gauge.recent.len().saturating_sub(RECENT_S));
        let has_moved = reading.cpu_ns.abs_diff(written.cpu_ns) >= NOTICEABLE.0
            || reading.memory_bytes.abs_diff(written.memory_bytes) > written.memory_bytes / NOTICEABLE.1;
        if has_moved {
            (gauge.written, gauge.stirred_at) = (reading, reading.at);
        }
        has_moved
    }
}

impl Control {
    pub(crate) async fn keep_metering(self) {
        let mut ticks = tokio::time::interval(TICK);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            ticks.tick().await;
            if self.require_standing().is_ok() {
                self.meter(false).await;
            }
        }
    }

    /// With `is_last`, every sandbox that is awake is written down.
    pub(crate) async fn meter(&self, is_last: bool) {
        let (at, awake) = (now(), HashSet::<_>::from_iter(self.worker.awake().await));
        let mut due = HashSet::<_>::from_iter(self.store.due_accounts().await.unwrap_or_default());
        let wanted = {
            let mut gauges = self.gauges.awake.lock();
            gauges.retain(|id, _| awake.contains(id));
            let can_wait = |gauge: &Gauge| {
                STILL_MS.iter().any(|(still, every)| at - gauge.stirred_at > *still && at - gauge.last.at < *every)
            };
            awake
                .into_iter()
                .filter(|id| is_last || due.contains(id) || !gauges.get(id).is_some_and(can_wait))
                .collect()
        };
        let mut measures = Vec::new();
        for (id, read) in self.worker.readings(wanted).await {
            let reading = Reading { at, cpu_ns: read.cpu_ns, memory_bytes: read.memory_bytes };
            let has_moved = self.gauges.take(&id, reading, read.is_self_reported);
            self.gauges.stale_disks.lock().extend(has_moved.then(|| id.clone()));
            if due.remove(&id) || has_moved || is_last {
                measures.push((id, Some(Measure::Machine(reading))));
            }
        }
        measures.extend(due.into_iter().map(|id| (id, None)));
        for batch in measures.chunks(BATCH) {
            if let Err(error) = self.charge(batch.into()).await {
                return tracing::error!(%error, "cannot record what sandboxes use");
            }
            tokio::task::yield_now().await;
        }
    }

    /// Without root a disk is measured by walking it, so one that takes long is measured seldom.
    pub(crate) async fn keep_measuring_disks(self) {
        let mut resting = HashMap::<SandboxId, Instant>::new();
        loop {
            tokio::time::sleep(TICK).await;
            resting.retain(|_, until| *until > Instant::now());
            let due: Vec<_> = self.gauges.stale_disks.lock().extract_if(|id| !resting.contains_key(id)).collect();
            for id in due {
                let (began, control, sandbox) = (Instant::now(), self.clone(), id.clone());
                let measure = tokio::spawn(async move {
                    let bytes = control.worker.disk_bytes(&sandbox).await?;
                    control.charge(vec![(sandbox, Some(Measure::DiskBytes(bytes)))]).await
                });
                let _ = tokio::time::timeout(DISK_EVERY, measure).await;
                resting.insert(id, Instant::now() + DISK_EVERY.max(50 * began.elapsed()));
            }
        }
    }

    /// For a change of state.
    pub(crate) async fn last_reading(&self, record: &SandboxRecord, next: State) -> Option<Reading> {
        self.gauges.stale_disks.lock().extend((next == State::Stopped).then(|| record.id.clone()));
        self.reading(&record.id).await
    }

    pub(crate) async fn reading(&self, id: &SandboxId) -> Option<Reading> {
        let (at, read) = (now(), self.worker.last_reading(id).await?);
        Some(Reading { at, cpu_ns: read.cpu_ns, memory_bytes: read.memory_bytes })
    }

    /// If its worker does not answer, its usage stays as that last wrote it down.
    pub(crate) async fn meter_now(&self, id: &SandboxId) -> Result<()> {
        if let Some((worker, _)) = self.awake_elsewhere(id).await?.pop() {
            return self.ask_worker(&worker, &Errand::Meter(id.clone())).await.or(Ok(()));
        }
        self.meter_own(id).await
    }

    /// With its worker, if that is another.
    async fn awake_elsewhere(&self, id: &SandboxId) -> Result<Vec<(String, SandboxId)>> {
        let record = if self.cluster.is_some() { self.store.sandbox(id.clone()).await? } else { None };
        let record = record.filter(|it| !self.owns(it) && matches!(it.state, State::Running | State::Paused));
        Ok(Vec::from_iter(record.map(|it| (it.worker, it.id))))
    }

    pub(crate) async fn meter_own(&self, id: &SandboxId) -> Result<()> {
        let Some(reading) = self.reading(id).await else { return Ok(()) };
        self.charge(vec![(id.clone(), Some(Measure::Machine(reading)))]).await
    }

    pub(crate) async fn fresh_account(&self, caller: &Caller, reference: String) -> Result<Account> {
        let id = self.store.account(caller.sees(None)?, caller.project.clone(), reference).await?.sandbox;
        self.meter_now(&id).await?;
        self.store.account(None, caller.project.clone(), id.to_string()).await
    }

    /// The sandbox may be gone. Looking wakes nothing.
    pub async fn usage(&self, caller: Caller, reference: String, query: UsageQuery) -> Result<SandboxUsage> {
        let (account, seconds) = (self.fresh_account(&caller, reference).await?, recent_s(query)?);
        let mut told =
            self.ask_about(self.awake_elsewhere(&account.sandbox).await?, |ids| Errand::Recent(ids, seconds)).await;
        Ok(self.with_recent(account, seconds, &mut told))
    }

    /// Of each sandbox that the project has now, oldest first.
    pub async fn list_usage(&self, caller: Caller, query: UsageQuery) -> Result<Page<SandboxUsage>> {
        let (seconds, accounts) = (recent_s(query)?, self.store.live_accounts(caller.project.clone()).await?);
        let awake =
            if self.cluster.is_some() { self.store.awake_on_workers(caller.project).await? } else { Vec::new() };
        let mut told = self.ask_about(awake, |ids| Errand::Recent(ids, seconds)).await;
        Ok(Page {
            items: accounts.into_iter().map(|it| self.with_recent(it, seconds, &mut told)).collect(),
            next: None,
        })
    }

    pub(crate) fn price(&self, usage: &Usage) -> Option<f64> {
        (!self.settings.rates.is_empty()).then(|| self.settings.rates.total_usd(usage))
    }

    /// `told` is what other workers have said.
    fn with_recent(&self, account: Account, seconds: usize, told: &mut HashMap<SandboxId, Recent>) -> SandboxUsage {
        let own = || {
            matches!(account.state, State::Running | State::Paused)
                .then(|| self.gauges.recent(&account.sandbox, seconds))
        };
        let (self_reported, recent_cpus, recent_memory_mib) =
            told.remove(&account.sandbox).or_else(own).unwrap_or_default();
        SandboxUsage {
            cost_usd: self.price(&account.usage),
            self_reported,
            sandbox: account.sandbox,
            name: account.name,
            state: account.state,
            template: account.profile.template,
            task: account.task,
            limits: account.profile.limits,
            created_at: time_at(account.created_at),
            usage: account.usage,
            recent_cpus,
            recent_memory_mib,
        }
    }
}

fn recent_s(query: UsageQuery) -> Result<usize> {
    let seconds = Some(query.recent_s.unwrap_or(0).into()).filter(|seconds| *seconds <= RECENT_S);
    seconds.ok_or_else(|| {
        Error::invalid(format!("`recent_s` is over {RECENT_S}"), "give less; `/cost` has usage by the hour")
    })
}
