//! Turns readings into usage.
//!
//! An account has gauges, which hold until they are set again, and the last value of each counter. So a reading may be
//! late, repeated or missed, and a server may be away, without anything being counted twice or lost.

use serde::{Deserialize, Serialize};
use stockade_api::{GIB, Result, SandboxId, State, Tokens, Usage};

use crate::accounts::{self, HOUR_MS};
use crate::rows::{count, json, parsed, signed, to_json};
use crate::sql::{Transaction, all, execute, first, lock_project, lock_projects_of, params, prefetch};
use crate::{Account, BudgetRecord, Facts, Store, audit, budgets, now};

/// How often an account that nothing changes is written: under a budget, while awake, and at rest.
const DUE_MS: [i64; 3] = [900, 60_000, 24 * HOUR_MS];
/// Fewer than a sum has room for, so that one sandbox cannot fill its project's.
const MAX_MODELS: usize = 64;
const OF_HOURS: &str = "SELECT usage FROM usage_hours WHERE sandbox = $1 AND hour = $2 AND hours = $3";
const OF_PROJECT: &str = "SELECT usage FROM projects WHERE name = $1";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Gauges {
    /// When it entered its state.
    pub since: i64,
    cpu_ns: u64,
    memory_bytes: u64,
    disk_bytes: u64,
    snapshot_bytes: u64,
}

/// A running sandbox's counters.
#[derive(Clone, Copy, Debug)]
pub struct Reading {
    pub at: i64,
    /// Since it last started.
    pub cpu_ns: u64,
    pub memory_bytes: u64,
}

#[derive(Clone, Debug)]
pub enum Measure {
    Machine(Reading),
    DiskBytes(u64),
    Tokens(String, Tokens),
}

/// The same usage in each of so many hours.
pub(crate) struct Span {
    pub hour: i64,
    pub hours: i64,
    pub usage: Usage,
}

fn is_awake(state: State) -> bool {
    matches!(state, State::Creating | State::Running | State::Paused)
}

impl Account {
    fn over(&self, ms: i64) -> Usage {
        let (seconds, limits, gauges) = (ms as f64 / 1000.0, self.profile.limits, &self.gauges);
        let during = |state| if self.state == state { seconds } else { 0.0 };
        let (running_s, paused_s) = (during(State::Running), during(State::Paused));
        Usage {
            creating_s: during(State::Creating),
            running_s,
            paused_s,
            stopped_s: during(State::Stopped),
            cpu_provisioned_s: limits.cpus * running_s,
            memory_provisioned_gib_s: limits.memory_mib as f64 / 1024.0 * running_s,
            memory_used_gib_s: gauges.memory_bytes as f64 / GIB * seconds,
            disk_gib_s: gauges.disk_bytes as f64 / GIB * seconds,
            snapshot_gib_s: gauges.snapshot_bytes as f64 / GIB * seconds,
            gpu_s: f64::from(self.profile.gpus) * (running_s + paused_s),
            ..Usage::default()
        }
    }

    fn is_closed(&self) -> bool {
        matches!(self.state, State::Deleted | State::Failed) && self.gauges.snapshot_bytes == 0
    }

    /// What has not been written down by that time. There is at least one span.
    pub(crate) fn accrued(&self, until: i64) -> Vec<Span> {
        let (from, until) =
            (self.metered_at, if self.is_closed() { self.metered_at } else { until.max(self.metered_at) });
        let (first, last) = (from / HOUR_MS, until / HOUR_MS);
        let head = Usage { commands: self.commands, ..self.over(until.min((first + 1) * HOUR_MS) - from) };
        let mut spans = vec![Span { hour: first, hours: 1, usage: head }];
        spans.extend((last > first + 1).then(|| Span {
            hour: first + 1,
            hours: last - first - 1,
            usage: self.over(HOUR_MS),
        }));
        spans.extend((last > first).then(|| Span { hour: last, hours: 1, usage: self.over(until - last * HOUR_MS) }));
        spans
    }

    fn take(&mut self, measure: &Measure, more: &mut Usage) {
        match measure {
            // One from before a stop must not be taken for the next run's.
            Measure::Machine(reading) if is_awake(self.state) && reading.at >= self.gauges.since => {
                more.cpu_active_s = reading.cpu_ns.saturating_sub(self.gauges.cpu_ns) as f64 / 1e9;
                (self.gauges.cpu_ns, self.gauges.memory_bytes) =
                    (reading.cpu_ns.max(self.gauges.cpu_ns), reading.memory_bytes);
            }
            Measure::DiskBytes(bytes) if !matches!(self.state, State::Deleted | State::Failed) => {
                self.gauges.disk_bytes = *bytes
            }
            Measure::Tokens(model, tokens) => {
                let has_room = self.usage.tokens.len() < MAX_MODELS || self.usage.tokens.contains_key(model);
                more.tokens.insert(if has_room { model.clone() } else { "other".into() }, *tokens);
            }
            _ => {}
        }
    }

    fn enter(&mut self, state: State) {
        if !is_awake(state) {
            (self.gauges.cpu_ns, self.gauges.memory_bytes) = (0, 0);
        }
        if matches!(state, State::Deleted | State::Failed) {
            self.gauges.disk_bytes = 0;
        }
        if state != self.state {
            (self.state, self.gauges.since) = (state, now());
        }
    }
}

/// All that [`settle`] usually reads. It changes none of that before it has read it.
fn prefetch_totals(transaction: &Transaction, account: &Account) -> Result<()> {
    prefetch(transaction, OF_HOURS, params![account.sandbox.as_str(), account.metered_at / HOUR_MS, 1i64])?;
    prefetch(transaction, OF_PROJECT, [account.project.as_str()])?;
    budgets::prefetch_over(transaction, &account.into())
}

/// Writes down what has accrued, lets `change` set gauges and add counts, and gives the budgets that it is under.
fn settle(
    transaction: &Transaction,
    account: &mut Account,
    until: i64,
    change: impl FnOnce(&mut Account, &mut Usage),
) -> Result<Vec<BudgetRecord>> {
    prefetch_totals(transaction, account)?;
    let (mut spans, mut more, mut sum) = (account.accrued(until), Usage::default(), Usage::default());
    change(account, &mut more);
    spans.last_mut().into_iter().for_each(|span| span.usage.add(&more));
    let id = account.sandbox.as_str();
    for Span { hour, hours, mut usage } in spans.into_iter().filter(|span| span.usage != Usage::default()) {
        (0..hours).for_each(|_| sum.add(&usage));
        first(transaction, OF_HOURS, params![id, hour, hours], |row| json(row, "usage"))?
            .iter()
            .for_each(|it| usage.add(it));
        let sql = "INSERT INTO usage_hours VALUES ($1, $2, $3, $4) ON CONFLICT (sandbox, hour, hours) DO UPDATE SET usage = $4";
        execute(transaction, sql, params![id, hour, hours, to_json(&usage)?])?;
    }
    let mut total = of_project(transaction, account.project.as_str())?;
    total.add(&sum);
    execute(
        transaction,
        "UPDATE projects SET usage = $1 WHERE name = $2",
        [&to_json(&total)?, account.project.as_str()],
    )?;
    account.usage.add(&sum);
    let budgets = budgets::charge(transaction, &(&*account).into(), &Usage { commands: 0, ..sum })?;
    let is_watched = budgets.iter().any(BudgetRecord::stops_work);
    let wait = DUE_MS[if !is_awake(account.state) { 2 } else { usize::from(!is_watched) }];
    account.metered_at = account.metered_at.max(until);
    // A command that ends meanwhile is counted without the project's lock.
    let counted = signed(std::mem::take(&mut account.commands));
    let sql = "UPDATE accounts SET state = $1, metered_at = $2, due_at = $3, commands = commands - $4, gauges = $5, usage = $6
               WHERE sandbox = $7";
    let (due_at, gauges, usage) =
        ((!account.is_closed()).then_some(until + wait), to_json(&account.gauges)?, to_json(&account.usage)?);
    execute(transaction, sql, params![account.state.as_str(), account.metered_at, due_at, counted, gauges, usage, id])?;
    Ok(budgets)
}

pub(crate) fn of_project(transaction: &Transaction, project: &str) -> Result<Usage> {
    Ok(first(transaction, OF_PROJECT, [project], |row| json(row, "usage"))?.unwrap_or_default())
}

/// The caller holds the project's lock.
pub(crate) fn update(
    transaction: &Transaction,
    id: &SandboxId,
    change: impl FnOnce(&mut Account, &mut Usage),
) -> Result<Option<(Account, Vec<BudgetRecord>)>> {
    let Some(mut account) = accounts::by_id(transaction, id)? else { return Ok(None) };
    settle(transaction, &mut account, now(), change).map(|budgets| Some((account, budgets)))
}

/// `reading` is the last before the change. A deletion puts the sandbox's total in the audit log.
pub(crate) fn enter_state(
    transaction: &Transaction,
    id: &SandboxId,
    state: State,
    reading: Option<Reading>,
) -> Result<()> {
    let change = |account: &mut Account, more: &mut Usage| {
        reading.into_iter().for_each(|reading| account.take(&Measure::Machine(reading), more));
        account.enter(state);
    };
    let Some((account, _)) = update(transaction, id, change)?.filter(|_| state == State::Deleted) else {
        return Ok(());
    };
    budgets::remove_of_sandbox(transaction, &account)?;
    let usage: Facts = serde_json::from_str(&to_json(&account.usage)?).map_err(crate::rows::damaged)?;
    audit::queue(transaction, audit::event("usage", &account.project, "system", Some(id), usage))
}

/// For a sandbox that was found dead, which has run only until it was last metered.
pub(crate) fn end_run(transaction: &Transaction, id: &SandboxId) -> Result<()> {
    let Some(mut account) = accounts::by_id(transaction, id)?.filter(|it| is_awake(it.state)) else { return Ok(()) };
    let until = account.metered_at;
    settle(transaction, &mut account, until, |account, _| account.enter(State::Stopped)).map(drop)
}

/// A snapshot counts against the sandbox that it was taken of, for as long as it exists.
pub(crate) fn count_snapshots(transaction: &Transaction, id: &SandboxId) -> Result<()> {
    let sql = "SELECT CAST(SUM(size_bytes) AS BIGINT) AS bytes FROM snapshots WHERE sandbox = $1";
    let bytes = first(transaction, sql, [id.as_str()], |row| count(row, "bytes"))?.unwrap_or(0);
    update(transaction, id, |account, _| account.gauges.snapshot_bytes = bytes).map(drop)
}

impl Store {
    /// Gives each sandbox among them that is awake and under a budget, with those budgets.
    pub async fn meter(
        &self,
        measures: Vec<(SandboxId, Option<Measure>)>,
    ) -> Result<Vec<(SandboxId, Vec<BudgetRecord>)>> {
        self.write(move |transaction| {
            lock_projects_of(transaction, measures.iter().map(|(id, _)| id.as_str()))?;
            let mut watched = Vec::new();
            for (id, measure) in &measures {
                let updated =
                    update(transaction, id, |account, more| measure.iter().for_each(|it| account.take(it, more)))?;
                let updated = updated.filter(|(account, budgets)| is_awake(account.state) && !budgets.is_empty());
                watched.extend(updated.map(|(_, budgets)| (id.clone(), budgets)));
            }
            Ok(watched)
        })
        .await
    }

    /// Of this worker's sandboxes, and of those that no worker has.
    pub async fn due_accounts(&self) -> Result<Vec<SandboxId>> {
        let sql = "SELECT a.sandbox FROM accounts a LEFT JOIN sandboxes s ON s.id = a.sandbox
                   WHERE a.due_at <= $1 AND COALESCE(s.worker, '') IN ('', $2)";
        self.read(move |transaction| {
            all(transaction, sql, params![now(), transaction.worker()], |row| parsed(row, "sandbox"))
        })
        .await
    }

    /// For a new server. A sandbox that is older than accounts gets one.
    pub async fn reconcile_accounts(&self, dead: Vec<SandboxId>) -> Result<()> {
        self.write(move |transaction| {
            lock_projects_of(transaction, dead.iter().map(SandboxId::as_str))?;
            let sql =
                "SELECT * FROM sandboxes WHERE worker = $1 AND NOT EXISTS (SELECT 1 FROM accounts WHERE sandbox = id)";
            for record in all(transaction, sql, [transaction.worker()], crate::sandboxes::read)? {
                lock_project(transaction, &record.project)?;
                accounts::open(transaction, &record)?;
                count_snapshots(transaction, &record.id)?;
            }
            dead.iter().try_for_each(|id| end_run(transaction, id))
        })
        .await
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Profile;

    #[test]
    fn any_stretch_of_time_is_split_into_hours_and_adds_up() {
        let mut random = fastrand::Rng::with_seed(8);
        for _ in 0..500 {
            let (from, length) = (random.i64(0..10 * HOUR_MS), random.i64(-1000..5 * HOUR_MS));
            let account = Account {
                sandbox: "a".parse().unwrap(),
                project: stockade_api::Name::default_project(),
                task: None,
                name: None,
                state: State::Running,
                created_at: 0,
                after_seq: 0,
                profile: Profile {
                    template: String::new(),
                    labels: Default::default(),
                    limits: Default::default(),
                    gpus: 3,
                },
                usage: Usage::default(),
                metered_at: from,
                commands: 0,
                gauges: Gauges::default(),
            };
            let spans = account.accrued(from + length);
            let gpu_s: f64 = spans.iter().map(|span| span.usage.gpu_s * span.hours as f64).sum();
            assert!((gpu_s - 3.0 * length.max(0) as f64 / 1000.0).abs() < 1e-6);
            assert!(spans.iter().all(|span| span.usage.running_s <= 3600.0));
            assert!(spans.windows(2).all(|pair| pair[0].hour + pair[0].hours == pair[1].hour));
        }
    }
}
