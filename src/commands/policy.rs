use std::path::PathBuf;
use std::process::ExitCode;

use stockade_api::{Action, ExplainRequest, Explanation, Name, PolicyRequest, Result};

use crate::policy_options::{PolicyOptions, Project, read_policy};
use crate::{connect, print};

#[derive(clap::Subcommand)]
pub enum Args {
    /// Check a policy file, and print it as it is understood
    Check { file: PathBuf },
    /// Store a policy for `--policy NAME`. Sandboxes that follow it get its new rules at once
    Set {
        name: Name,
        file: PathBuf,
        #[command(flatten)]
        project: Project,
    },
    /// Print a stored policy
    Show {
        name: Name,
        #[command(flatten)]
        project: Project,
    },
    /// List stored policies
    Ls {
        #[command(flatten)]
        project: Project,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Remove a stored policy. Sandboxes that follow it keep its last rules
    Rm {
        name: Name,
        #[command(flatten)]
        project: Project,
    },
    /// Replace a sandbox's policy, and cut the connections that it no longer allows
    Apply {
        /// A name, an id or a unique prefix of an id
        id: String,
        #[command(flatten)]
        policy: PolicyOptions,
    },
    /// Say which rule decides a request, a connection or a command. Exits 1 if it is refused
    Explain(Explain),
    /// Print the tightest network rules for what a sandbox has done
    Suggest {
        /// A name, an id or a unique prefix of an id
        id: String,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
}

#[derive(clap::Args)]
pub struct Explain {
    /// A URL, or HOST[:PORT] for a connection
    #[arg(required_unless_present = "command")]
    target: Option<String>,
    /// The request's method [default: GET]
    #[arg(short = 'X', long)]
    method: Option<String>,
    /// Shell text, in place of a target
    #[arg(short, long, value_name = "TEXT", conflicts_with_all = ["target", "method"])]
    command: Option<String>,
    /// Under this sandbox's policy
    #[arg(long, value_name = "ID", conflicts_with = "PolicyOptions")]
    sandbox: Option<String>,
    #[command(flatten)]
    policy: PolicyOptions,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

impl Args {
    pub async fn execute(self) -> Result<ExitCode> {
        match self {
            Self::Check { file } => {
                let (_, policy) = read_policy(&file)?;
                if policy.limits_spending() {
                    print::note("`spend_usd` needs a server that has `[rates]`");
                }
                print::line(policy.to_toml().trim_end())
            }
            Self::Set { name, file, project } => {
                connect::client()?.set_policy(&project.into(), &name, read_policy(&file)?.0).await.map(drop)
            }
            Self::Show { name, project } => {
                print::line(connect::client()?.get_policy(&project.into(), &name).await?.policy.trim_end())
            }
            Self::Ls { project, json } => match connect::client()?.list_policies(&project.into()).await? {
                page if json => print::json(&page),
                page => print::table(
                    ["NAME", "SET"],
                    page.items.into_iter().map(|it| [it.name.to_string(), print::ago(it.updated_at)]),
                ),
            },
            Self::Rm { name, project } => connect::client()?.delete_policy(&project.into(), &name).await,
            Self::Apply { id, policy } => connect::client()?.apply_policy(&id, &policy.request()?).await.map(drop),
            Self::Explain(explain) => return explain.execute().await,
            Self::Suggest { id, json } => match connect::client()?.suggest_policy(&id).await? {
                text if json => print::json(&text),
                text if text.policy.is_empty() => print::line("# It has not used the network, so it needs no rule."),
                text => print::line(text.policy.trim_end()),
            },
        }?;
        Ok(ExitCode::SUCCESS)
    }
}

impl Explain {
    async fn execute(self) -> Result<ExitCode> {
        let Self { target, method, command, sandbox, policy, json } = self;
        let PolicyRequest { policy, allow, secrets } = policy.request()?;
        let request = ExplainRequest { target, method, command, sandbox, policy, allow, secrets };
        let explanation = connect::client()?.explain(&request).await?;
        if json { print::json(&explanation) } else { print::line(describe(&explanation)) }?;
        Ok(u8::from(explanation.action == Action::Deny).into())
    }
}

fn describe(Explanation { action, reason, inspected, secrets, allow, rule }: &Explanation) -> String {
    let verdict = match action {
        Action::Allow => "allowed",
        Action::Ask => "held for approval",
        Action::Deny => "refused",
    };
    let more = [
        inspected.then(|| "TLS ends at the proxy, and each request is decided by itself".into()),
        allow.as_ref().map(|flag| format!("--allow {flag} would allow it")),
        rule.as_ref().map(|rule| format!("so would this network rule: {rule}")),
    ];
    let more = more.into_iter().flatten().chain(secrets.iter().map(|name| format!("it may use the secret `{name}`")));
    more.fold(format!("{verdict}: {reason}"), |text, line| format!("{text}\n  {line}"))
}
