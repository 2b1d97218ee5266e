use std::path::{Path, PathBuf};
use std::sync::Arc;

use stockade_api::{InProject, PullRequest, Result, Template};
use stockade_client::Progress;

use crate::policy_options::Project;
use crate::{connect, print, progress};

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
    /// List templates
    Ls,
    /// Remove templates. Sandboxes that were made from one keep its files
    Rm {
        #[arg(required = true, value_name = "NAME")]
        names: Vec<String>,
    },
    /// Remove the images that were pulled on first use and that no sandbox has, and free what nothing needs
    Prune,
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
                let request = PullRequest { image: image.unwrap_or(name.clone()), name: Some(name) };
                progress::show(&progress, client.pull(&at, &request, &progress)).await?
            }
            Action::Ls if self.json => return print::json(&client.list_templates(&at).await?),
            Action::Ls => {
                let rows = client.list_templates(&at).await?.items.into_iter().map(row);
                return print::table(["NAME", "DIGEST", "ORIGIN", "SIZE", "USED"], rows);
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

fn row(it: Template) -> [String; 5] {
    [
        it.name,
        format!("{:.19}", it.digest),
        it.origin.to_string(),
        progress::size(it.size_bytes),
        print::ago(it.used_at),
    ]
}
