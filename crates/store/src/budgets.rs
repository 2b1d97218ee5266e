//! Budgets, each with a running total of what is under it.

use stockade_api::{BudgetLimits, BudgetScope, BudgetSetter, Code, Error, Name, Result, SandboxId, Usage};

use crate::rows::{count, json, parsed, to_json};
use crate::sql::{Row, Transaction, all, changed, execute, first, lock_project, params, prefetch};
use crate::{Account, SandboxRecord, Store, accounts, metering};

#[derive(Clone, Debug)]
pub struct BudgetKey {
    pub project: Name,
    pub scope: BudgetScope,
    pub name: String,
    pub set_by: BudgetSetter,
}

#[derive(Clone, Debug)]
pub struct BudgetRecord {
    pub key: BudgetKey,
    pub limits: BudgetLimits,
    pub usage: Usage,
    pub outside_usd: f64,
}

/// What decides which budgets apply.
#[derive(Clone)]
pub struct Spender {
    project: Name,
    task: Option<Name>,
    sandbox: SandboxId,
}

impl From<&SandboxRecord> for Spender {
    fn from(it: &SandboxRecord) -> Self {
        Self { project: it.project.clone(), task: it.settings.task.clone(), sandbox: it.id.clone() }
    }
}

impl From<&Account> for Spender {
    fn from(it: &Account) -> Self {
        Self { project: it.project.clone(), task: it.task.clone(), sandbox: it.sandbox.clone() }
    }
}

impl BudgetKey {
    /// `how` says which limit.
    pub fn reached(&self, how: &str) -> Error {
        let Self { scope, name, .. } = self;
        let hint = match self.set_by {
            BudgetSetter::Policy => "its files are kept: copy them out, or `stockade fork` it to go on".into(),
            _ => format!("files are kept; raise it with `stockade budget set {scope} {name}`"),
        };
        Error::new(Code::BudgetExceeded, format!("the budget of {scope} `{name}` is reached: {how}"), hint)
    }

    fn columns(&self) -> [&str; 4] {
        [self.project.as_str(), &self.name, self.scope.as_str(), self.set_by.as_str()]
    }

    /// A condition on accounts, for the project as `$1` and the name as `$2`.
    fn accounts(&self) -> &'static str {
        match self.scope {
            BudgetScope::Sandbox => "project = $1 AND sandbox = $2",
            BudgetScope::Task => "project = $1 AND task = $2",
            BudgetScope::Project => "project = $1 AND project = $2",
        }
    }
}

impl BudgetRecord {
    /// Whether it can be reached while a command runs.
    pub fn stops_work(&self) -> bool {
        self.limits.spend_usd.is_some() || self.limits.tokens.is_some()
    }

    fn write(&self, transaction: &Transaction) -> Result<()> {
        let sql = "INSERT INTO budgets (project, name, scope, set_by, limits, usage, outside_usd) VALUES ($1, $2, $3, $4, $5, $6, $7)
            ON CONFLICT (project, name, scope, set_by) DO UPDATE SET limits = $5, usage = $6, outside_usd = $7";
        let ([project, name, scope, set_by], limits, usage) =
            (self.key.columns(), to_json(&self.limits)?, to_json(&self.usage)?);
        execute(transaction, sql, params![project, name, scope, set_by, limits, usage, self.outside_usd])
    }
}

fn read(row: &Row) -> Result<BudgetRecord> {
    let (project, scope, set_by) = (parsed(row, "project")?, parsed(row, "scope")?, parsed(row, "set_by")?);
    let key = BudgetKey { project, scope, name: row.get("name")?, set_by };
    Ok(BudgetRecord {
        key,
        limits: json(row, "limits")?,
        usage: json(row, "usage")?,
        outside_usd: row.get("outside_usd")?,
    })
}

const OVER: &str = "SELECT * FROM budgets WHERE project = $1 AND name = $2 AND scope = 'sandbox'
    UNION ALL SELECT * FROM budgets WHERE project = $1 AND name = $3 AND scope = 'task'
    UNION ALL SELECT * FROM budgets WHERE project = $1 AND name = $1 AND scope = 'project'";

impl Spender {
    fn names(&self) -> [Option<&str>; 3] {
        [Some(self.project.as_str()), Some(self.sandbox.as_str()), self.task.as_ref().map(Name::as_str)]
    }
}

fn over(transaction: &Transaction, spender: &Spender) -> Result<Vec<BudgetRecord>> {
    all(transaction, OVER, spender.names(), read)
}

pub(crate) fn prefetch_over(transaction: &Transaction, spender: &Spender) -> Result<()> {
    prefetch(transaction, OVER, spender.names())
}

pub(crate) fn charge(transaction: &Transaction, spender: &Spender, usage: &Usage) -> Result<Vec<BudgetRecord>> {
    let mut budgets = over(transaction, spender)?;
    for budget in &mut budgets {
        budget.usage.add(usage);
        budget.write(transaction)?;
    }
    Ok(budgets)
}

fn awake(transaction: &Transaction, key: &BudgetKey) -> Result<u64> {
    let sql = format!(
        "SELECT COUNT(*) AS awake FROM accounts WHERE sandbox IN (SELECT id FROM sandboxes WHERE state <> 'stopped')
            AND state IN ('creating', 'running', 'paused') AND {}",
        key.accounts()
    );
    Ok(first(transaction, &sql, [key.project.as_str(), &key.name], |row| count(row, "awake"))?.unwrap_or(0))
}

/// Fails if, with so many more, too many sandboxes are awake.
pub(crate) fn enforce_sandboxes(transaction: &Transaction, spender: &Spender, more: u64) -> Result<()> {
    for BudgetRecord { key, limits, .. } in over(transaction, spender)? {
        let Some(most) = limits.sandboxes else { continue };
        if awake(transaction, &key)? + more > most {
            let hint = "stop or delete one, or raise it with `stockade budget set`".into();
            return Err(Error { hint, ..key.reached(&format!("`sandboxes` allows {most} at once")) });
        }
    }
    Ok(())
}

/// A new budget starts from all that has been used so far.
fn set(transaction: &Transaction, key: BudgetKey, limits: BudgetLimits) -> Result<()> {
    let whose = [key.project.as_str(), &key.name];
    let sql =
        format!("SELECT sandbox FROM accounts WHERE due_at IS NOT NULL AND state <> 'stopped' AND {}", key.accounts());
    let live: Vec<SandboxId> = all(transaction, &sql, whose, |row| parsed(row, "sandbox"))?;
    let settle = || live.iter().try_for_each(|id| metering::update(transaction, id, |_, _| ()).map(drop));
    settle()?;
    let sql = "SELECT * FROM budgets WHERE project = $1 AND name = $2 AND scope = $3 AND set_by = $4";
    let (mut usage, mut outside_usd) = (Usage::default(), 0.0);
    if let Some(old) = first(transaction, sql, key.columns(), read)? {
        (usage, outside_usd) = (old.usage, old.outside_usd);
    } else if key.scope == BudgetScope::Project {
        (usage, outside_usd) = (
            metering::of_project(transaction, &key.name)?,
            crate::tasks::outside_usd(transaction, &key.project, None)?,
        );
    } else {
        let sql = format!("SELECT * FROM accounts WHERE {}", key.accounts());
        all(transaction, &sql, whose, accounts::read)?.iter().for_each(|account| usage.add(&account.usage));
        if key.scope == BudgetScope::Task {
            outside_usd = crate::tasks::outside_usd(transaction, &key.project, Some(&key.name))?;
        }
    }
    BudgetRecord { key: key.clone(), limits, usage, outside_usd }.write(transaction)?;
    // Now they fall due as often as it needs.
    settle()
}

pub(crate) fn follow_policy(
    transaction: &Transaction,
    project: &Name,
    id: &SandboxId,
    limits: BudgetLimits,
) -> Result<()> {
    let key = BudgetKey {
        project: project.clone(),
        scope: BudgetScope::Sandbox,
        name: id.to_string(),
        set_by: BudgetSetter::Policy,
    };
    if limits == BudgetLimits::default() { Ok(()) } else { set(transaction, key, limits) }
}

pub(crate) fn remove_of_sandbox(transaction: &Transaction, account: &Account) -> Result<()> {
    let sql = "DELETE FROM budgets WHERE project = $1 AND name = $2 AND scope = 'sandbox'";
    execute(transaction, sql, [account.project.as_str(), account.sandbox.as_str()])
}

impl Store {
    pub async fn budgets_over(&self, spender: Spender) -> Result<Vec<BudgetRecord>> {
        self.read(move |transaction| over(transaction, &spender)).await
    }

    /// Counts one against each budget, unless one has none left.
    pub async fn count_command(&self, spender: Spender) -> Result<()> {
        self.write(move |transaction| {
            lock_project(transaction, &spender.project)?;
            for BudgetRecord { key, limits, usage, .. } in
                charge(transaction, &spender, &Usage { commands: 1, ..Usage::default() })?
            {
                if let Some(most) = limits.commands.filter(|most| usage.commands > *most) {
                    return Err(key.reached(&format!("`commands` allows {most}")));
                }
            }
            Ok(())
        })
        .await
    }

    /// Each with how many of its sandboxes are awake. Without a project, those of all.
    pub async fn budgets(&self, project: Option<Name>) -> Result<Vec<(BudgetRecord, u64)>> {
        let sql = "SELECT * FROM budgets WHERE project = COALESCE($1, project) ORDER BY project, scope, name, set_by";
        self.read(move |transaction| {
            let with_awake = |it: BudgetRecord| {
                Ok((it.clone(), if it.key.scope == BudgetScope::Sandbox { 0 } else { awake(transaction, &it.key)? }))
            };
            all(transaction, sql, [project.as_ref().map(Name::as_str)], read)?.into_iter().map(with_awake).collect()
        })
        .await
    }

    pub async fn set_budget(&self, key: BudgetKey, limits: BudgetLimits) -> Result<()> {
        self.write(move |transaction| {
            lock_project(transaction, &key.project)?;
            crate::keys::make_project(transaction, &key.project)?;
            set(transaction, key.clone(), limits)
        })
        .await
    }

    /// The administrator's key removes the project's own too. Returns whether there was any.
    pub async fn delete_budget(&self, key: BudgetKey) -> Result<bool> {
        let sql = "DELETE FROM budgets WHERE project = $1 AND name = $2 AND scope = $3 AND set_by IN ($4, 'project')";
        self.write(move |transaction| {
            lock_project(transaction, &key.project)?;
            Ok(changed(transaction, sql, key.columns())? > 0)
        })
        .await
    }
}
