//! How tasks have ended.

use stockade_api::{Error, FinishedTask, Name, Result};

use crate::Store;
use crate::rows::{parsed, time};
use crate::sql::{Row, Transaction, all, execute, first, lock_project, params};

fn read(row: &Row) -> Result<FinishedTask> {
    let (name, project, outcome) = (parsed(row, "name")?, parsed(row, "project")?, parsed(row, "outcome")?);
    Ok(FinishedTask {
        name,
        project,
        outcome,
        outside_usd: row.get("outside_usd")?,
        finished_at: time(row, "finished_at")?,
    })
}

/// Of one task, or of all.
pub(crate) fn outside_usd(transaction: &Transaction, project: &Name, task: Option<&str>) -> Result<f64> {
    let whose = if task.is_some() { "name = $2" } else { "$2 IS NULL" };
    let sql = format!("SELECT COALESCE(SUM(outside_usd), 0.0) FROM tasks WHERE project = $1 AND {whose}");
    Ok(first(transaction, &sql, params![project.as_str(), task], |row| row.get(0))?.unwrap_or(0.0))
}

impl Store {
    pub async fn finish_task(&self, task: FinishedTask) -> Result<()> {
        self.write(move |transaction| {
            lock_project(transaction, &task.project)?;
            let whose = [task.project.as_str(), task.name.as_str()];
            let sql = "SELECT 1 FROM accounts WHERE project = $1 AND task = $2 LIMIT 1";
            first(transaction, sql, whose, |_| Ok(()))?.ok_or_else(|| Error::task_not_found(&task.name))?;
            let [project, name] = whose;
            let sql = "INSERT INTO tasks VALUES ($1, $2, $3, $4, $5)
                ON CONFLICT (project, name) DO UPDATE SET outcome = $3, outside_usd = $4, finished_at = $5";
            execute(
                transaction,
                sql,
                params![project, name, task.outcome.as_str(), task.outside_usd, task.finished_at.as_millisecond()],
            )?;
            // A running sum could be walked away from the truth by rounding.
            let sql = "UPDATE budgets SET outside_usd = (SELECT SUM(t.outside_usd) FROM tasks t
                WHERE t.project = $1 AND (budgets.scope = 'project' OR t.name = $2))
                WHERE project = $1 AND (scope = 'project' OR scope = 'task' AND name = $2)";
            execute(transaction, sql, whose)
        })
        .await
    }

    pub async fn finished_tasks(&self, project: Option<Name>, name: Option<Name>) -> Result<Vec<FinishedTask>> {
        let sql = "SELECT * FROM tasks WHERE project = COALESCE($1, project) AND name = COALESCE($2, name)";
        self.read(move |transaction| {
            all(transaction, sql, [&project, &name].map(|it| it.as_ref().map(Name::as_str)), read)
        })
        .await
    }
}
