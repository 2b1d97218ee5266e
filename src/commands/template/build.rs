use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use stockade_api::{BuildRequest, Error, InProject, Result, Template};
use stockade_client::{Client, Folder};
use stockade_dockerfile::{Ignore, MAX_DOCKERFILE_BYTES, Stage, plan};

use super::Settings;
use crate::options::{LimitOptions, pair};
use crate::policy_options::PolicyOptions;
use crate::{making, print};

#[derive(clap::Args)]
pub struct Args {
    name: String,
    /// The folder that COPY takes files from
    context: PathBuf,
    /// Or - for standard input [default: CONTEXT/Dockerfile]
    #[arg(short, long)]
    file: Option<PathBuf>,
    /// Give an ARG a value, by default that of your variable; may be repeated
    #[arg(long, value_name = "K[=V]")]
    build_arg: Vec<String>,
    /// Stop at this stage
    #[arg(long, value_name = "STAGE")]
    target: Option<String>,
    /// Run every step again
    #[arg(long)]
    no_cache: bool,
    #[command(flatten)]
    settings: Settings,
    #[command(flatten, next_help_heading = "For each step's sandbox")]
    limits: LimitOptions,
    #[command(flatten)]
    policy: PolicyOptions,
}

impl Args {
    pub async fn execute(self, client: &Client, at: &InProject) -> Result<Template> {
        let usual = ["Dockerfile", "dockerfile", "Containerfile"].map(|name| self.context.join(name));
        let file =
            self.file.or_else(|| usual.iter().find(|it| it.exists()).cloned()).unwrap_or_else(|| usual[0].clone());
        let given = |arg: String| pair(&arg).ok().or_else(|| std::env::var(&arg).ok().map(|value| (arg, value)));
        let (dockerfile, args): (_, BTreeMap<_, _>) =
            (read(&file)?, self.build_arg.into_iter().filter_map(given).collect());
        for unused in args.keys().filter(|name| !dockerfile.contains(*name)) {
            print::note(format_args!("the Dockerfile has no `ARG {unused}`"));
        }
        let (policy, limits) = (self.policy.request()?, self.limits.request());
        let mut context = None;
        if plan(&dockerfile, &args, self.target.as_deref())?.iter().any(Stage::uses_context) {
            let rules = [file.with_added_extension("dockerignore"), self.context.join(".dockerignore")];
            let rules = rules.iter().find(|it| it.symlink_metadata().is_ok()).map(|it| read(it)).transpose()?;
            let folder = Folder { path: self.context, include: Vec::new(), disk_mib: limits.disk_mib };
            context = Some(client.upload_context(at, &folder, Ignore::parse(&rules.unwrap_or_default())).await?);
        }
        let request = BuildRequest {
            name: self.name,
            dockerfile,
            context,
            args,
            target: self.target,
            no_cache: self.no_cache,
            policy: policy.policy,
            allow: policy.allow,
            secrets: policy.secrets,
            limits: Some(limits),
            settings: Some(self.settings.into()),
        };
        making::follow(client.build(at, &request).await?).await
    }
}

/// Text in another encoding is refused: rules that were misread would let files out.
fn read(path: &Path) -> Result<String> {
    let source: io::Result<Box<dyn Read>> =
        if path == "-" { Ok(Box::new(io::stdin())) } else { File::open(path).map(|file| Box::new(file) as _) };
    let unusable =
        |why: &dyn std::fmt::Display, hint| Error::invalid(format!("cannot read {}: {why}", path.display()), hint);
    let mut bytes = Vec::new();
    let read = source.and_then(|source| source.take(MAX_DOCKERFILE_BYTES as u64 + 1).read_to_end(&mut bytes));
    if read.map_err(|error| unusable(&error, "check the path; -f names the Dockerfile"))? > MAX_DOCKERFILE_BYTES {
        return Err(unusable(&"it is over the limit of 1 MiB", "keep large content in files of the context"));
    }
    let text = String::from_utf8(bytes).ok().filter(|text| !text.contains('\0'));
    let text = text.ok_or_else(|| unusable(&"it is not UTF-8 text", "save it as UTF-8"))?;
    match text.contains('\r') && !text.contains('\n') {
        true => Err(unusable(&"its lines end in a bare carriage return", "save it with LF or CRLF line ends")),
        false => Ok(text),
    }
}
