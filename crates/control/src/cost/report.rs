//! Sums accounts and tasks into groups.

use std::collections::{BTreeMap, HashMap, HashSet};

use stockade_api::{CostGroup, CostReport, Error, FinishedTask, Name, Rates, Result, TaskOutcome, Usage};
use stockade_store::{Account, HOUR_MS};

use super::Hosted;

type Key = Option<String>;
/// With its project.
type Task = (Name, Name);

pub enum By {
    Project,
    Task,
    Sandbox,
    Label(String),
    /// As a format for the hour.
    Time(&'static str),
}

impl By {
    pub fn parse(text: &str) -> Result<Self> {
        match (text, text.strip_prefix("label:")) {
            ("project", _) => Ok(Self::Project),
            ("task", _) => Ok(Self::Task),
            ("sandbox", _) => Ok(Self::Sandbox),
            ("day", _) => Ok(Self::Time("%F")),
            ("hour", _) => Ok(Self::Time("%FT%H:00:00Z")),
            (_, Some(key)) if !key.is_empty() => Ok(Self::Label(key.into())),
            _ => Err(Error::invalid(
                format!("cannot group by `{text:.80}`"),
                "give project, task, sandbox, label:KEY, day or hour",
            )),
        }
    }

    pub fn is_time(&self) -> bool {
        matches!(self, Self::Time(_))
    }
}

#[derive(Default)]
struct Sum {
    group: CostGroup,
    tasks: HashSet<Task>,
    /// Of the sandboxes that have a task.
    task_sandboxes: u64,
    task_usd: f64,
}

impl Sum {
    fn add(&mut self, task: Option<&Task>, usage: &Usage, rates: &Rates) {
        self.group.sandboxes += 1;
        self.group.usage.add(usage);
        if let Some(task) = task {
            self.tasks.insert(task.clone());
            (self.task_sandboxes, self.task_usd) = (self.task_sandboxes + 1, self.task_usd + rates.total_usd(usage));
        }
    }

    fn finish(&mut self, task: &FinishedTask, share: f64) {
        self.tasks.insert((task.project.clone(), task.name.clone()));
        *if task.outcome == TaskOutcome::Pass {
            &mut self.group.completed_tasks
        } else {
            &mut self.group.failed_tasks
        } += 1;
        self.group.outside_usd += share * task.outside_usd;
    }

    fn close(self, key: Key, rates: &Rates, hosted: Option<&Hosted>) -> CostGroup {
        let (group, tasks) = (self.group, self.tasks.len() as u64);
        let (compute_usd, tokens_usd) = (rates.compute_usd(&group.usage), rates.tokens_usd(&group.usage));
        let each = |sum: f64, count: u64| (count > 0).then(|| sum / count as f64);
        CostGroup {
            key,
            tasks,
            compute_usd,
            tokens_usd,
            total_usd: compute_usd + tokens_usd + group.outside_usd,
            per_completed_task_usd: each(self.task_usd + group.outside_usd, group.completed_tasks),
            sandboxes_per_task: each(self.task_sandboxes as f64, tasks),
            elsewhere_usd: hosted.map(|it| it.price(&group.usage)).unwrap_or_default(),
            ..group
        }
    }
}

pub struct Report<'a> {
    by: By,
    /// Another project's task has that project's name before its own.
    project: Name,
    rates: &'a Rates,
    groups: BTreeMap<Key, Sum>,
    total: Sum,
    /// How many of a task's sandboxes each group has.
    spread: HashMap<Task, BTreeMap<Key, u64>>,
}

impl<'a> Report<'a> {
    pub fn new(by: By, project: Name, rates: &'a Rates) -> Self {
        Self { by, project, rates, groups: BTreeMap::new(), total: Sum::default(), spread: HashMap::new() }
    }

    fn key(&self, project: &Name, task: Option<&Name>, account: Option<&Account>, hour: i64) -> Key {
        match &self.by {
            By::Project => Some(project.to_string()),
            By::Task if *project == self.project => task.map(Name::to_string),
            By::Task => task.map(|task| format!("{project}/{task}")),
            By::Sandbox => account.map(|it| it.sandbox.to_string()),
            By::Label(key) => account?.profile.labels.get(key).cloned(),
            By::Time(format) => Some(crate::time_at(hour * HOUR_MS).strftime(format).to_string()),
        }
    }

    pub fn add(&mut self, account: &Account, by_hour: Vec<(i64, Usage)>) {
        let (task, mut parts, mut whole) = (
            account.task.clone().map(|it| (account.project.clone(), it)),
            BTreeMap::<Key, Usage>::new(),
            Usage::default(),
        );
        for (hour, usage) in by_hour.iter().filter(|(_, usage)| *usage != Usage::default()) {
            parts
                .entry(self.key(&account.project, account.task.as_ref(), Some(account), *hour))
                .or_default()
                .add(usage);
            whole.add(usage);
        }
        if !parts.is_empty() {
            self.total.add(task.as_ref(), &whole, self.rates);
        }
        for (key, usage) in parts {
            self.groups.entry(key.clone()).or_default().add(task.as_ref(), &usage, self.rates);
            if let Some(task) = task.clone().filter(|_| !self.by.is_time()) {
                *self.spread.entry(task).or_default().entry(key).or_default() += 1;
            }
        }
    }

    /// Comes after all accounts. Its outside spend is shared evenly among its sandboxes, or goes to the hour of its end.
    pub fn finish(&mut self, hour: i64, task: FinishedTask) {
        let spread = self.spread.remove(&(task.project.clone(), task.name.clone()));
        let spread = spread.unwrap_or_else(|| [(self.key(&task.project, Some(&task.name), None, hour), 1)].into());
        let all = spread.values().sum::<u64>() as f64;
        spread
            .into_iter()
            .for_each(|(key, count)| self.groups.entry(key).or_default().finish(&task, count as f64 / all));
        self.total.finish(&task, 1.0);
    }

    pub fn close(self, by: String, hosted: Option<Hosted>) -> CostReport {
        let (rates, total) = (self.rates, self.total.close(None, self.rates, hosted.as_ref()));
        CostReport {
            by,
            groups: self.groups.into_iter().map(|(key, sum)| sum.close(key, rates, hosted.as_ref())).collect(),
            has_rates: !rates.is_empty(),
            unpriced_models: rates.unpriced(&total.usage).cloned().collect(),
            compared_on: hosted.map(|it| it.published),
            total,
        }
    }
}
