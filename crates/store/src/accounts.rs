//! What is known of each sandbox that there ever was, and what it has used.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::json;
use stockade_api::{Code, Error, Limits, Name, Result, SandboxId, State, Usage};

use crate::metering::Gauges;
use crate::rows::{count, json, parsed, parsed_if_set, to_json};
use crate::sql::{NONE, Row, Transaction, all, execute, first, params};
use crate::{Facts, SandboxRecord, Settings, Store, audit, budgets, now};

pub const HOUR_MS: i64 = 3_600_000;
/// A report holds the database for no more accounts than this at a time.
const PAGE: u32 = 200;
pub(crate) const BY_ID: &str = "SELECT * FROM accounts WHERE sandbox = $1";

#[derive(Clone, Debug)]
pub struct Account {
    pub sandbox: SandboxId,
    pub project: Name,
    pub task: Option<Name>,
    pub name: Option<Name>,
    pub state: State,
    pub created_at: i64,
    /// All of its audit records come after this one.
    pub after_seq: u64,
    pub profile: Profile,
    /// Outside this crate, up to the moment at which it was read.
    pub usage: Usage,
    pub(crate) metered_at: i64,
    pub(crate) commands: u64,
    pub(crate) gauges: Gauges,
}

/// Stored as JSON, so a new field needs a default.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Profile {
    pub template: String,
    pub labels: BTreeMap<String, String>,
    pub limits: Limits,
    pub gpus: u32,
}

#[derive(Clone, Default)]
pub struct AccountFilter {
    pub project: Option<Name>,
    pub task: Option<Name>,
    /// Also read the usage by the hour, in those that are not over before this time.
    pub hours_since: Option<i64>,
}

pub(crate) fn read(row: &Row) -> Result<Account> {
    Ok(Account {
        sandbox: parsed(row, "sandbox")?,
        project: parsed(row, "project")?,
        task: parsed_if_set(row, "task")?,
        name: parsed_if_set(row, "name")?,
        state: parsed(row, "state")?,
        created_at: row.get("created_at")?,
        after_seq: count(row, "after_seq")?,
        profile: json(row, "profile")?,
        usage: json(row, "usage")?,
        metered_at: row.get("metered_at")?,
        commands: count(row, "commands")?,
        gauges: json(row, "gauges")?,
    })
}

pub(crate) fn by_id(transaction: &Transaction, id: &SandboxId) -> Result<Option<Account>> {
    let (account, context) =
        first(transaction, BY_ID, [id.as_str()], |row| Ok((read(row)?, audit::context(row)?)))?.unzip();
    transaction.context.replace(context);
    Ok(account)
}

pub(crate) fn open(transaction: &Transaction, new: &SandboxRecord) -> Result<()> {
    let (settings, limits) = (&new.settings, new.limits);
    let profile = Profile {
        template: settings.template.clone(),
        labels: settings.labels.clone(),
        limits,
        gpus: settings.gpu_count,
    };
    let sql = "INSERT INTO accounts (sandbox, project, task, name, model, state, created_at, metered_at, due_at, profile,
            after_seq, policy_digest, commands, gauges, usage)
        VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $8 + 1000, $9, COALESCE((SELECT seq FROM audit_head), 0), '', 0, '{}', '{}')";
    let [task, name] = [&settings.task, &new.name].map(|it| it.as_ref().map(Name::as_str));
    let (id, project, model) = (new.id.as_str(), new.project.as_str(), settings.labels.get("model"));
    let (state, profile) = (new.state.as_str(), to_json(&profile)?);
    execute(transaction, sql, params![id, project, task, name, model, state, new.created_at, now(), profile])?;
    follow(transaction, &new.id, settings)
}

/// Keeps an account in step with its sandbox's settings, and records each new version of its policy.
pub(crate) fn follow(transaction: &Transaction, id: &SandboxId, settings: &Settings) -> Result<()> {
    let (grant, template) = (&settings.grant, settings.image.as_ref().map(|image| &image.digest));
    if template.is_some() {
        let sql = "UPDATE accounts SET template_digest = $1 WHERE sandbox = $2 AND template_digest IS NULL";
        execute(transaction, sql, params![template, id.as_str()])?;
    }
    let texts: Vec<String> = grant.policies().map(stockade_policy::Policy::to_toml).collect();
    let digest = format!("sha256:{:x}", <sha2::Sha256 as sha2::Digest>::digest(to_json(&texts)?));
    let sql = "UPDATE accounts SET policy_digest = $1 WHERE sandbox = $2 AND policy_digest <> $1 RETURNING *";
    let read = |row: &Row| Ok((parsed::<Name>(row, "project")?, audit::context(row)?));
    let (project, context) = first(transaction, sql, [&digest, id.as_str()], read)?.unzip();
    transaction.context.replace(context);
    let Some(project) = project else { return Ok(()) };
    budgets::follow_policy(transaction, &project, id, grant.budget())?;
    let mut detail = Facts::from_iter([("policy".into(), json!(texts[0])), ("ceilings".into(), json!(texts[1..]))]);
    detail.extend(settings.follows.as_ref().map(|it| ("name".into(), json!(it.name))));
    audit::queue(transaction, audit::event("policy", &project, "system", Some(id), detail))
}

/// As for a sandbox that exists. Of those that have had a name, the newest counts.
fn resolve(transaction: &Transaction, project: Option<&Name>, own: &Name, reference: &str) -> Result<Account> {
    let sql = "SELECT * FROM accounts WHERE project = $1 AND name = $2 ORDER BY created_at DESC LIMIT 1";
    if let Some(named) = first(transaction, sql, [project.unwrap_or(own).as_str(), reference], read)? {
        return Ok(named);
    }
    let prefix: SandboxId = reference.parse().map_err(|_| Error::sandbox_not_found(format_args!("{reference:.80}")))?;
    let sql = "SELECT * FROM accounts WHERE sandbox >= $1 AND sandbox < $2 AND project || '' = COALESCE($3, project)
        ORDER BY state = 'deleted' LIMIT 2";
    let found = all(transaction, sql, params![reference, format!("{prefix}z"), project.map(Name::as_str)], read)?;
    if matches!(&found[..], [one, other] if one.state == State::Deleted || other.state != State::Deleted) {
        let message = format!("more than one sandbox has an id that starts with `{prefix}`");
        return Err(Error::new(Code::AmbiguousId, message, "give more of the id"));
    }
    found.into_iter().next().ok_or_else(|| Error::sandbox_not_found(prefix))
}

impl Account {
    fn up_to_now(mut self) -> Self {
        let accrued = self.accrued(now());
        accrued.iter().for_each(|span| (0..span.hours).for_each(|_| self.usage.add(&span.usage)));
        self
    }

    /// When it was deleted.
    pub fn ended_at(&self) -> Option<i64> {
        (self.state == State::Deleted).then_some(self.gauges.since)
    }
}

impl Store {
    /// Without a project, an id is looked for in all, and a name in the caller's `own`.
    pub async fn account(&self, project: Option<Name>, own: Name, reference: String) -> Result<Account> {
        self.read(move |transaction| resolve(transaction, project.as_ref(), &own, &reference))
            .await
            .map(Account::up_to_now)
    }

    /// Those of the sandboxes that the project has now, oldest first.
    pub async fn live_accounts(&self, project: Name) -> Result<Vec<Account>> {
        let sql = "SELECT a.* FROM sandboxes s JOIN accounts a ON a.sandbox = s.id
            WHERE s.project = $1 AND s.state <> 'deleted' ORDER BY s.created_at, s.id";
        let accounts = self.read(move |transaction| all(transaction, sql, [project.as_str()], read)).await?;
        Ok(accounts.into_iter().map(Account::up_to_now).collect())
    }

    /// Shows each account to `visit`, with its usage in each hour if the filter asks for that.
    pub async fn visit_accounts(
        &self,
        filter: AccountFilter,
        mut visit: impl FnMut(Account, Vec<(i64, Usage)>),
    ) -> Result<()> {
        let mut after = String::new();
        loop {
            let filter = filter.clone();
            let page = self
                .transact(crate::connection::Mode::Snapshot, move |transaction| page(transaction, &filter, &after))
                .await?;
            let Some((last, _)) = page.last() else { return Ok(()) };
            after = last.sandbox.to_string();
            page.into_iter().for_each(|(account, hours)| visit(account, hours));
            tokio::task::yield_now().await;
        }
    }

    /// Each project's usage as far as it is written down, and how many sandboxes it has in each state.
    pub async fn project_totals(&self) -> Result<Vec<(Name, Usage, Vec<(State, u64)>)>> {
        self.read(|transaction| {
            let read = |row: &Row| Ok((parsed::<Name>(row, "name")?, json(row, "usage")?));
            let projects = all(transaction, "SELECT name, usage FROM projects ORDER BY name", NONE, read)?;
            let sql = "SELECT state, COUNT(*) AS sandboxes FROM sandboxes WHERE project = $1 GROUP BY state";
            let with_states = |(name, usage): (Name, Usage)| {
                let states = all(transaction, sql, [name.as_str()], |row| {
                    Ok((parsed(row, "state")?, count(row, "sandboxes")?))
                })?;
                Ok((name, usage, states))
            };
            projects.into_iter().map(with_states).collect()
        })
        .await
    }
}

type Hours = Vec<(i64, Usage)>;

fn page(transaction: &Transaction, filter: &AccountFilter, after: &str) -> Result<Vec<(Account, Hours)>> {
    let [project, task] = [&filter.project, &filter.task].map(|it| it.as_ref().map(Name::as_str));
    let whose = match (project, task) {
        (Some(_), Some(_)) => "project = $1 AND task = $2",
        _ => "project = COALESCE($1, project) AND ($2 IS NULL OR task = $2)",
    };
    let sql = format!(
        "SELECT * FROM accounts WHERE {whose} AND sandbox > $3 AND (due_at IS NOT NULL OR metered_at >= $4) ORDER BY sandbox LIMIT $5"
    );
    let accounts = all(transaction, &sql, params![project, task, after, filter.hours_since.unwrap_or(0), PAGE], read)?;
    let with_hours = |account: Account| {
        let Some(since) = filter.hours_since.map(|it| it / HOUR_MS) else {
            return Ok((account.up_to_now(), Vec::new()));
        };
        let sql = "SELECT hour, hours, usage FROM usage_hours WHERE sandbox = $1 AND hour + hours > $2";
        let read =
            |row: &Row| Ok(crate::metering::Span { hour: row.get(0)?, hours: row.get(1)?, usage: json(row, "usage")? });
        let spans = all(transaction, sql, params![account.sandbox.as_str(), since], read)?
            .into_iter()
            .chain(account.accrued(now()));
        let hours =
            spans.flat_map(|it| (it.hour.max(since)..it.hour + it.hours).map(move |hour| (hour, it.usage.clone())));
        let hours = hours.collect();
        Ok((account.up_to_now(), hours))
    };
    accounts.into_iter().map(with_hours).collect()
}
