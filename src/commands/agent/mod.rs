mod kit;

use std::io::IsTerminal;
use std::process::ExitCode;

use sha2::{Digest, Sha256};
use stockade_api::{BuildRequest, Code, Error, ExecRequest, InProject, Name, Result, SetSecret};
use stockade_client::Client;

use super::run::reviewed;
use crate::attach::{Display, Manner, terminal};
use crate::options::{SandboxOptions, Variables};
use crate::{connect, making, print};

#[derive(clap::Args)]
pub struct Args {
    /// claude, codex, the name of a kit of your own, or its file
    kit: String,
    /// Print the path of your own copy of the kit, which is made if need be, and run nothing
    #[arg(long)]
    edit: bool,
    /// Install the agent again, for its newest version
    #[arg(long, conflicts_with = "template")]
    update: bool,
    #[command(flatten)]
    variables: Variables,
    #[command(flatten)]
    sandbox: SandboxOptions,
    /// For the agent
    #[arg(last = true, value_name = "ARG", help_heading = None)]
    arguments: Vec<String>,
}

/// Stores the key from the user's variable, or finds the one that was stored before.
async fn broker(client: &Client, name: Name, kit::Key { env, hosts, header }: kit::Key) -> Result<Name> {
    let at = InProject::default();
    if let Some(value) = connect::variable(&env) {
        let secret = SetSecret { value: value.trim().into(), hosts, env: Some(env), header, query: None };
        return client.set_secret(&at, &name, &secret).await.map(|secret| secret.name);
    }
    let stored = client.list_secrets(&at).await?.items.into_iter().find(|secret| secret.name == name);
    let hint = format!("set {env} for this command; it is stored encrypted, and the sandbox never sees it");
    stored.map(|secret| secret.name).ok_or_else(|| Error::new(Code::SecretNotFound, "the agent has no key", hint))
}

/// The template is named after its recipe too, so a kit that is edited gets another.
async fn install(client: &Client, name: &str, recipe: kit::Recipe, update: bool) -> Result<String> {
    let (at, name) =
        (InProject::default(), format!("{name}-{}", hex::encode(&Sha256::digest(&recipe.dockerfile)[..4])));
    if update || client.list_templates(&at).await?.items.iter().all(|template| template.name != name) {
        let kit::Recipe { dockerfile, allow } = recipe;
        let request =
            BuildRequest { name: name.clone(), dockerfile, allow, no_cache: update, ..BuildRequest::default() };
        making::follow(client.build(&at, &request).await?).await?;
    }
    Ok(name)
}

impl Args {
    pub async fn execute(mut self) -> Result<ExitCode> {
        if self.edit {
            return print::line(kit::copy(&self.kit)?.display()).map(|()| ExitCode::SUCCESS);
        }
        let ((name, kit), client) = (kit::load(&self.kit)?, connect::client()?);
        let label: Name =
            format!("agent-{name}").parse().map_err(|why| Error::invalid(why, "shorten the kit's name"))?;
        let mut secret = None;
        if let Some(key) = kit.key {
            secret = Some(broker(&client, label.clone(), key).await?);
        }
        if self.sandbox.template.is_none() {
            self.sandbox.template = Some(install(&client, label.as_str(), kit.template, self.update).await?);
        }
        let folder = self.sandbox.workspace.get_or_insert_with(|| ".".into()).clone();
        let mut create = self.sandbox.request(&client).await?;
        create.allow.get_or_insert_default().extend(kit.allow);
        create.secrets.get_or_insert_default().extend(secret);
        create.env = Some(kit.env.into_iter().chain(self.variables.map().unwrap_or_default()).collect());
        let has_terminal = std::io::stdin().is_terminal() && std::io::stdout().is_terminal();
        let passes_stdin = has_terminal || !std::io::stdin().is_terminal();
        let command = ExecRequest {
            argv: Some(
                ["/bin/sh".into(), "-ec".into(), kit.command, name.to_string()]
                    .into_iter()
                    .chain(self.arguments)
                    .collect(),
            ),
            open_stdin: Some(passes_stdin),
            tty: has_terminal.then(|| terminal::size().unwrap_or_default()),
            ..ExecRequest::default()
        };
        let display = Display::Exact(Default::default());
        let manner =
            Manner { passes_stdin, has_terminal, can_resume: true, is_code: false, is_onlooker: false, display };
        reviewed::round(client, &create, command, manner, folder).await
    }
}
