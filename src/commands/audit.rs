use std::path::PathBuf;
use std::process::ExitCode;

use serde_json::Value;
use stockade_api::{AuditEvent, AuditQuery, AuditRecord, Code, Error, Name, Result};
use stockade_evidence::Verified;

use crate::period::Period;
use crate::verifying::Verify;
use crate::{connect, print};

/// Without any flag that bounds them, so many are shown.
const NEWEST: u32 = 100;

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub struct Args {
    #[command(subcommand)]
    action: Option<Action>,
    /// Only this sandbox's records. It may be gone
    #[arg(long, value_name = "ID")]
    sandbox: Option<String>,
    #[arg(long)]
    task: Option<Name>,
    /// For the administrator, who by default sees all
    #[arg(long)]
    project: Option<Name>,
    /// Such as exec,network
    #[arg(long)]
    kind: Option<String>,
    /// A key's id, admin, system or sandbox
    #[arg(long)]
    actor: Option<String>,
    #[command(flatten)]
    period: Period,
    /// Only records whose number is higher. 0 gives all
    #[arg(long, value_name = "SEQ")]
    after: Option<u64>,
    /// Only so many of the newest [default: 100, unless --sandbox, --task, --since or --after is given]
    #[arg(short = 'n', long, value_name = "COUNT")]
    last: Option<u32>,
    /// Go on with each new record
    #[arg(short, long)]
    follow: bool,
    /// Print JSON Lines
    #[arg(long)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Write the whole log as JSON Lines that end with a signed count and head
    Export {
        /// [default: standard output]
        file: Option<PathBuf>,
    },
    /// Print the public key that verifies exports and receipts, and then any that it has replaced
    Key,
    /// Check an export or a rotated file, with no server. Exits 1 and names the record if it fails
    Verify(Verify),
    /// End the log's file and begin the next, so that the old one can be moved away
    Rotate,
}

impl Args {
    pub async fn execute(self) -> Result<ExitCode> {
        match self.action {
            Some(Action::Verify(args)) => return verify(&args),
            Some(Action::Export { file }) => {
                return super::export::deliver(connect::client()?.export_audit().await?, file.filter(|it| it != "-"))
                    .await;
            }
            Some(Action::Key) => print::line(connect::client()?.audit_key().await?.public_key.trim_end()),
            Some(Action::Rotate) => connect::client()?.rotate_audit().await,
            None => self.list().await,
        }
        .map(|()| ExitCode::SUCCESS)
    }

    async fn list(self) -> Result<()> {
        let Self {
            sandbox,
            task,
            project,
            kind,
            actor,
            period: Period { since, until },
            after,
            last,
            follow,
            json,
            ..
        } = self;
        let is_bounded = sandbox.is_some() || task.is_some() || since.is_some() || after.is_some();
        let last = last.or((!is_bounded).then_some(NEWEST));
        let query = AuditQuery { sandbox, task, project, kind, actor, since, until, after, last, follow: Some(follow) };
        let mut records = connect::client()?.audit(&query).await?;
        if !json {
            print::line(row(["SEQ", "TIME", "SANDBOX", "ACTOR", "KIND", "OUTCOME", "WHAT"]))?;
        }
        while let Some(record) = records.line().await? {
            let text = if json { serde_json::to_string(&record).map_err(Error::internal)? } else { describe(&record) };
            if !print::is_taken(text)? {
                return Ok(());
            }
        }
        let ended = || {
            Error::new(
                Code::Unreachable,
                "the server has ended, or no longer takes the key",
                "go on with --after and the last number",
            )
        };
        if follow { Err(ended()) } else { Ok(()) }
    }
}

fn row([seq, time, sandbox, actor, kind, outcome, what]: [&str; 7]) -> String {
    print::inert(
        format!("{seq:>6}  {time:20}  {sandbox:8.8}  {actor:12}  {kind:14}  {outcome:11}  {what:.200}").trim_end(),
    )
}

fn describe(AuditRecord { seq, event, .. }: &AuditRecord) -> String {
    let AuditEvent { time, kind, actor, sandbox, target, outcome, detail, .. } = event;
    let text = |key: &str| detail.get(key).and_then(Value::as_str);
    let what = match (text("host"), kind.as_str()) {
        (Some(host), _) => {
            let port = detail.get("port").map_or(String::new(), |port| format!(":{port}"));
            format!("{} {host}{port}{}", text("method").unwrap_or_default(), text("path").unwrap_or_default())
        }
        (_, "policy") => event.policy_digest.clone().unwrap_or_default(),
        (_, "network_summary") => ["allowed", "refused"]
            .map(|key| format!("{} more {key}", detail.get(key).unwrap_or(&Value::Null)))
            .join(", "),
        _ => target
            .as_deref()
            .into_iter()
            .chain(["command", "subject", "reason"].into_iter().find_map(text))
            .collect::<Vec<_>>()
            .join(" "),
    };
    let (sandbox, outcome) = (sandbox.as_ref().map_or("-", |it| it.as_str()), outcome.as_deref().unwrap_or("-"));
    row([&seq.to_string(), &format!("{time:.0}"), sandbox, actor, kind, outcome, what.trim_start()])
}

fn verify(args: &Verify) -> Result<ExitCode> {
    let (file, key) = args.open()?;
    match stockade_evidence::verify(file, &key) {
        Err(fault) => return Ok(args.fail(&fault)),
        Ok(verified) if args.json => print::json(&verified),
        Ok(Verified { count, after, head, signed_at, key, .. }) => {
            let start = if after == 0 { "from the log's start".into() } else { format!("after record {after}") };
            print::line(format_args!(
                "{count} records verify, {start}; signed at {signed_at:.0} by key {key}; head {head}"
            ))
        }
    }
    .map(|()| ExitCode::SUCCESS)
}
