//! Reports of what usage has cost, and how tasks ended.

mod hosted;
mod report;

use hosted::Hosted;
use report::{By, Report};
use serde_json::json;
use stockade_api::{CostQuery, CostReport, Error, FinishTask, FinishedTask, InProject, Name, Result};
use stockade_store::{AccountFilter, HOUR_MS};

use crate::operation::Operation;
use crate::{Caller, Control, time_now};

impl Control {
    /// Under the rate card as it is now.
    pub async fn cost(&self, caller: Caller, query: CostQuery) -> Result<CostReport> {
        let (by, project) = (query.by.unwrap_or_else(|| "project".into()), caller.sees(query.project)?);
        let (grouping, hosted) = (By::parse(&by)?, (query.compare == Some(true)).then(Hosted::load).transpose()?);
        if query.since.zip(query.until).is_some_and(|(since, until)| since > until) {
            return Err(Error::invalid("`since` is after `until`", "give the earlier time first"));
        }
        let [since, until] = [query.since, query.until].map(|it| it.map(|it| it.as_millisecond().max(0)));
        let hours = since.map_or(0, |ms| ms / HOUR_MS)..until.map_or(i64::MAX, |ms| (ms + HOUR_MS - 1) / HOUR_MS);
        let hours_since = (grouping.is_time() || since.or(until).is_some()).then_some(hours.start * HOUR_MS);

        let finished = self.store.finished_tasks(project.clone(), query.task.clone()).await?;
        let mut report = Report::new(grouping, project.clone().unwrap_or(caller.project), &self.settings.rates);
        let visit = |account: stockade_store::Account, mut by_hour: Vec<(i64, _)>| {
            by_hour.retain(|(hour, _)| hours.contains(hour));
            report.add(&account, if hours_since.is_some() { by_hour } else { vec![(0, account.usage.clone())] });
        };
        self.store.visit_accounts(AccountFilter { project, task: query.task, hours_since }, visit).await?;
        let in_period = finished.into_iter().map(|it| (it.finished_at.as_millisecond() / HOUR_MS, it));
        in_period.filter(|(hour, _)| hours.contains(hour)).for_each(|(hour, task)| report.finish(hour, task));
        Ok(report.close(by, hosted))
    }

    pub async fn finish_task(
        &self,
        caller: Caller,
        at: InProject,
        name: Name,
        request: FinishTask,
    ) -> Result<FinishedTask> {
        let (caller, outcome, outside_usd) = (caller.within(at)?, request.outcome, request.outside_usd.unwrap_or(0.0));
        if !(0.0..1e12).contains(&outside_usd) {
            return Err(Error::invalid("`outside_usd` is out of range", "give 0 or more US dollars"));
        }
        self.to_the_end(async move |control| {
            let mut operation = Operation::new(&caller, "finish_task", &name)?;
            operation.intent.task = Some(name.clone());
            let operation =
                control.begin(operation.with(json!({ "result": outcome, "outside_usd": outside_usd }))).await?;
            let task = FinishedTask { name, project: caller.project, outcome, outside_usd, finished_at: time_now() };
            control.conclude(operation, control.store.finish_task(task.clone()).await).await.map(|()| task)
        })
        .await
    }
}
