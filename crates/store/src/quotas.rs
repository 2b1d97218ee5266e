use stockade_api::{Code, Error, Name, Quotas, Result};

use crate::rows::count_if_set;
use crate::sql::{Row, Transaction, first, lock_project};

pub const OF_PROJECT: &str = "SELECT * FROM projects WHERE name = $1";

pub fn read(row: &Row) -> Result<Quotas> {
    Ok(Quotas {
        sandboxes: count_if_set(row, "max_sandboxes")?,
        cpus: row.get("max_cpus")?,
        memory_mib: count_if_set(row, "max_memory_mib")?,
        disk_mib: count_if_set(row, "max_disk_mib")?,
    })
}

/// Fails if the project is over a quota. Call it after the change, which is then rolled back.
pub fn enforce(transaction: &Transaction, project: &Name) -> Result<()> {
    lock_project(transaction, project).and_then(|()| enforce_with(transaction, project, [0.0; 4]))
}

/// With so many more sandboxes, CPUs, MiB of memory and MiB of disk.
fn enforce_with(transaction: &Transaction, project: &Name, more: [f64; 4]) -> Result<()> {
    let quotas = of_project(transaction, project)?;
    if quotas == Quotas::default() {
        return Ok(());
    }
    let sql = "SELECT CAST(COUNT(*) AS FLOAT), SUM(CASE WHEN state <> 'stopped' THEN cpus END),
               CAST(SUM(CASE WHEN state <> 'stopped' THEN memory_mib END) AS FLOAT), CAST(COALESCE(SUM(disk_mib), 0)
               + (SELECT COALESCE(SUM(size_mib), 0) FROM volumes WHERE project = $1)
               + (SELECT CAST(COALESCE(SUM(size_bytes), 0) AS BIGINT) / 1048576 FROM snapshots WHERE project = $1) AS FLOAT)
               FROM sandboxes WHERE project = $1 AND state IN ('creating', 'running', 'paused', 'stopped')";
    let totals = |row: &Row| (0..4usize).map(|column| row.get::<_, Option<f64>>(column)).collect::<Result<Vec<_>>>();
    let totals = first(transaction, sql, [project.as_str()], totals)?.unwrap_or_default();
    let number = |quota: Option<u64>| quota.map(|quota| quota as f64);
    let named = [
        ("sandboxes", number(quotas.sandboxes)),
        ("cpus", quotas.cpus),
        ("memory_mib", number(quotas.memory_mib)),
        ("disk_mib", number(quotas.disk_mib)),
    ];
    let totals = totals.into_iter().zip(more).map(|(total, more)| Some(total.unwrap_or(0.0) + more));
    for ((name, quota), total) in named.into_iter().zip(totals) {
        // Sums of fractions of a CPU are inexact.
        if let Some((quota, total)) = quota.zip(total).filter(|(quota, total)| *total > quota + 1e-6) {
            let message = format!("project `{project}` would have {total} {name}, and its quota is {quota}");
            let hint = "delete a sandbox, snapshot or volume, ask for smaller limits, or have the administrator raise the quota";
            return Err(Error::new(Code::QuotaExceeded, message, hint));
        }
    }
    Ok(())
}

impl crate::Store {
    /// Only a forecast, so that nothing is started in vain. The change of state is what counts.
    pub async fn require_room_to_wake(&self, stopped: &crate::SandboxRecord) -> Result<()> {
        let (project, more) =
            (stopped.project.clone(), [0.0, stopped.limits.cpus, stopped.limits.memory_mib as f64, 0.0]);
        let spender = stopped.into();
        self.read(move |transaction| {
            enforce_with(transaction, &project, more)
                .and_then(|()| crate::budgets::enforce_sandboxes(transaction, &spender, 1))
        })
        .await
    }

    pub async fn quotas(&self, project: Name) -> Result<Quotas> {
        self.read(move |transaction| of_project(transaction, &project)).await
    }
}

fn of_project(transaction: &Transaction, project: &Name) -> Result<Quotas> {
    Ok(first(transaction, OF_PROJECT, [project.as_str()], read)?.unwrap_or_default())
}
