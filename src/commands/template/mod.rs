mod build;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use stockade_api::{InProject, PullRequest, Result, Template, TemplateSettings};
use stockade_client::Progress;

use crate::options::whole_seconds;
use crate::policy_options::Project;
use crate::{connect, making, print, progress};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    project: Project,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Make a template of a folder, a root tarball, `docker save` output or an OCI layout, and print its digest
    Import {
        name: String,
        /// Or - for an archive on standard input
        path: PathBuf,
    },
    /// Make a template of what an image's name now leads to in its registry, and print its digest
    Pull {
        name: String,
        /// Such as python:3.12-slim [default: NAME]
        #[arg(value_name = "REF")]
        image: Option<String>,
    },
    /// Make a template from a Dockerfile, and print its digest
    Build(Box<build::Args>),
    /// Change a template's start command, ready command or warm pool
    Set {
        name: String,
        #[command(flatten)]
        settings: Settings,
    },
    /// List templates
    Ls,
    /// Remove templates. Sandboxes that were made from one keep its files
    Rm {
        #[arg(required = true, value_name = "NAME")]
        names: Vec<String>,
    },
    /// Remove the images that were pulled on first use and that no sandbox has, and the cache of builds
    Prune,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Template settings, which stay until they are given anew")]
struct Settings {
    /// Shell text to run in the background whenever a sandbox starts; '' for none
    #[arg(long, value_name = "TEXT")]
    start: Option<String>,
    /// Shell text that a create tries until it succeeds; '' for none
    #[arg(long, value_name = "TEXT")]
    ready: Option<String>,
    /// How long it tries [default: 60s]
    #[arg(long, value_name = "DURATION", value_parser = whole_seconds)]
    ready_timeout: Option<u64>,
    /// Keep this many sandboxes started and ready
    #[arg(long, value_name = "N")]
    pool: Option<u32>,
}

impl From<Settings> for TemplateSettings {
    fn from(Settings { start, ready, ready_timeout, pool }: Settings) -> Self {
        Self { start, ready, ready_timeout_s: ready_timeout, pool }
    }
}

impl Args {
    pub async fn execute(self) -> Result<()> {
        let (client, at, progress) = (connect::client()?, InProject::from(self.project), Arc::new(Progress::default()));
        let made = match self.action {
            Action::Import { name, path } => {
                let path = Some(path.as_path()).filter(|path| *path != Path::new("-"));
                progress::show(&progress, client.import_template(&at, &name, path, progress.clone())).await?
            }
            Action::Pull { name, image } => {
                // A digest is no name, and needs no refreshing.
                let is_named = image.is_some() || !name.contains('@');
                let request = PullRequest { image: image.unwrap_or(name.clone()), name: is_named.then_some(name) };
                making::follow(client.pull(&at, &request).await?).await?
            }
            Action::Build(build) => build.execute(&client, &at).await?,
            Action::Set { name, settings } => {
                let changed = client.change_template(&at, &name, &settings.into()).await?;
                return if self.json { print::json(&changed) } else { Ok(()) };
            }
            Action::Ls if self.json => return print::json(&client.list_templates(&at).await?),
            Action::Ls => {
                let rows = client.list_templates(&at).await?.items.into_iter().map(row);
                return print::table(["NAME", "DIGEST", "ORIGIN", "SIZE", "POOL", "USED"], rows);
            }
            Action::Rm { names } => {
                let mut outcome = Ok(());
                for name in names {
                    outcome = outcome.and(client.delete_template(&at, &name).await);
                }
                return outcome;
            }
            Action::Prune => {
                let pruned = client.prune_templates(&at).await?;
                let lines = pruned.removed.iter().map(|name| format!("removed {name}\n")).collect::<String>();
                return if self.json {
                    print::json(&pruned)
                } else {
                    print::line(format_args!("{lines}freed {}", progress::size(pruned.freed_bytes)))
                };
            }
        };
        if self.json { print::json(&made) } else { print::line(made.digest) }
    }
}

fn row(it: Template) -> [String; 6] {
    [
        it.name,
        format!("{:.19}", it.digest),
        it.origin.to_string(),
        progress::size(it.size_bytes),
        print::or_dash(it.settings.pool),
        print::ago(it.used_at),
    ]
}
