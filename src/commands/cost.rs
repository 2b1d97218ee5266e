use serde_json::{Map, Value, json};
use stockade_api::{CostGroup, CostQuery, CostReport, Name, Result};

use crate::connect;
use crate::period::Period;
use crate::print::{self, or_dash, usd};

#[derive(clap::Args)]
pub struct Args {
    /// project, task, sandbox, label:KEY, day or hour
    #[arg(long, default_value = "project")]
    by: String,
    #[command(flatten)]
    period: Period,
    /// Only this task
    #[arg(long)]
    task: Option<Name>,
    /// For the administrator, who by default sees all
    #[arg(long)]
    project: Option<Name>,
    /// Also price the same compute on hosted services
    #[arg(long)]
    compare: bool,
    /// Print JSON
    #[arg(long)]
    json: bool,
    /// Print CSV, with all of the usage and no total
    #[arg(long, conflicts_with = "json")]
    csv: bool,
}

impl Args {
    pub async fn execute(self) -> Result<()> {
        let Self { by, period: Period { since, until }, task, project, compare, json, csv } = self;
        let query = CostQuery { by: Some(by), since, until, task, project, compare: Some(compare) };
        let report = connect::client()?.cost(&query).await?;
        if json {
            return print::json(&report);
        }
        if csv { print_csv(&report) } else { print_table(&report) }?;
        if !report.has_rates {
            print::note("the server has no [rates] in its configuration, so only outside spend costs anything");
        } else if !report.unpriced_models.is_empty() {
            print::note(format_args!(
                "left out, for lack of a rate: the tokens of {}",
                print::inert(&report.unpriced_models.join(", "))
            ));
        }
        if let Some(day) = report.compared_on {
            print::note(format_args!(
                "the services are to be set against compute, at the rates that they published on {day}"
            ));
        }
        Ok(())
    }
}

fn print_table(report: &CostReport) -> Result<()> {
    let heading = [
        &report.by,
        "sandboxes",
        "ran",
        "cpu",
        "compute",
        "tokens",
        "outside",
        "total",
        "tasks passed",
        "per passed",
        "sandboxes/task",
    ];
    let heading =
        heading.into_iter().chain(report.total.elsewhere_usd.keys().map(String::as_str)).map(str::to_uppercase);
    let row = |key: Option<&str>, it: &CostGroup| {
        let mut row = vec![or_dash(key), it.sandboxes.to_string()];
        row.extend([it.usage.running_s, it.usage.cpu_active_s].map(print::seconds));
        row.extend([it.compute_usd, it.tokens_usd, it.outside_usd, it.total_usd].map(usd));
        row.push(or_dash((it.tasks > 0).then(|| format!("{} of {}", it.completed_tasks, it.tasks))));
        row.extend(
            [it.per_completed_task_usd.map(usd), it.sandboxes_per_task.map(|it| format!("{it:.1}"))].map(or_dash),
        );
        row.extend(it.elsewhere_usd.values().copied().map(usd));
        row
    };
    let rows = report.groups.iter().map(|it| row(it.key.as_deref(), it));
    let total = (report.groups.len() != 1).then(|| row(Some("TOTAL"), &report.total));
    print::grid([heading.collect()].into_iter().chain(rows).chain(total))
}

fn columns(it: &CostGroup) -> Vec<(String, Value)> {
    let own = [
        ("sandboxes", json!(it.sandboxes)),
        ("tasks", json!(it.tasks)),
        ("completed_tasks", json!(it.completed_tasks)),
        ("failed_tasks", json!(it.failed_tasks)),
        ("compute_usd", json!(it.compute_usd)),
        ("tokens_usd", json!(it.tokens_usd)),
        ("outside_usd", json!(it.outside_usd)),
        ("total_usd", json!(it.total_usd)),
        ("per_completed_task_usd", json!(it.per_completed_task_usd)),
        ("sandboxes_per_task", json!(it.sandboxes_per_task)),
    ];
    let mut usage: Map<String, Value> = json!(it.usage).as_object().cloned().unwrap_or_default();
    usage.insert("tokens".into(), it.usage.all_tokens().into());
    let elsewhere = it.elsewhere_usd.iter().map(|(name, usd)| (format!("{}_usd", name.to_lowercase()), json!(usd)));
    own.into_iter().map(|(name, value)| (name.into(), value)).chain(usage).chain(elsewhere).collect()
}

fn print_csv(report: &CostReport) -> Result<()> {
    let heading = columns(&report.total).into_iter().fold(cell(&report.by), |line, (name, _)| format!("{line},{name}"));
    let number = |value: Value| value.as_f64().map_or(String::new(), |it| ((it * 1e9).round() / 1e9).to_string());
    let row = |it: &CostGroup| {
        columns(it)
            .into_iter()
            .fold(cell(it.key.as_deref().unwrap_or_default()), |line, (_, value)| format!("{line},{}", number(value)))
    };
    [heading].into_iter().chain(report.groups.iter().map(row)).try_for_each(print::line)
}

/// A spreadsheet takes what starts with `'` for text, where it would otherwise see a formula or a number. Some split a
/// line at semicolons and tabs too, so the same goes for what follows one.
fn cell(text: &str) -> String {
    let guard = |part: &str| {
        format!(
            "{}{part}",
            if part.starts_with(|it: char| !it.is_alphabetic()) && part.parse::<jiff::civil::Date>().is_err() {
                "'"
            } else {
                ""
            }
        )
    };
    let text = print::inert(text).replace('\t', r"\t").split(';').map(guard).collect::<Vec<_>>().join(";");
    if text.contains([',', '"', ';']) { format!("\"{}\"", text.replace('"', "\"\"")) } else { text }
}
