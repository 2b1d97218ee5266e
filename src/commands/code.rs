use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use stockade_api::{Chunk, Error, ExecRequest, Language, Name, Result, RunRequest, SentFile};

use crate::attach::{Display, Manner, Saving, attach};
use crate::options::{SandboxOptions, Setting};
use crate::{connect, stdio};

#[derive(clap::Args)]
#[command(
    after_help = "Ctrl-C and --timeout interrupt the code and keep its context. `stockade kill ID CONTEXT` ends that."
)]
pub struct Args {
    /// python or javascript
    #[arg(long, default_value = "python")]
    lang: Language,
    /// Keep the state in this sandbox [default: a new isolate; or with --tier, --template or --workspace, a new sandbox]
    #[arg(long, value_name = "ID", conflicts_with_all = for_a_new_sandbox())]
    sandbox: Option<String>,
    /// Which of the sandbox's interpreters [default: the language's name]
    #[arg(long, value_name = "NAME", requires = "sandbox")]
    context: Option<Name>,
    #[command(flatten)]
    setting: Setting,
    /// Send this file first, to be found under its name or else at PATH; may be repeated
    #[arg(long, value_name = "FILE[=PATH]")]
    file: Vec<String>,
    /// Bring this file back afterwards, into --save or else the current folder, or in the JSON; may be repeated
    #[arg(long, value_name = "PATH")]
    collect: Vec<String>,
    /// Save pictures, HTML and other rich results in this folder
    #[arg(long, value_name = "DIR")]
    save: Option<PathBuf>,
    /// Print the result as JSON, with lean output, instead of streaming
    #[arg(long, conflicts_with = "save")]
    json: bool,
    /// The code, or - to read it from standard input
    #[arg(allow_negative_numbers = true)]
    code: String,
    #[command(flatten)]
    new: SandboxOptions,
}

fn for_a_new_sandbox() -> Vec<clap::Id> {
    let options = <SandboxOptions as clap::Args>::augment_args(clap::Command::default());
    options.get_arguments().map(|option| option.get_id().clone()).collect()
}

fn name_of(path: &str) -> &str {
    path.trim_end_matches('/').rsplit('/').next().unwrap_or(path)
}

fn read_file(given: &str) -> Result<SentFile> {
    let (local, path) =
        given.rsplit_once('=').filter(|_| !Path::new(given).is_file()).unwrap_or((given, name_of(given)));
    let unreadable = |error| Error::invalid(format!("cannot read {local}: {error}"), "give --file a file of yours");
    Ok(SentFile { path: path.into(), text: None, data: Some(Chunk(std::fs::read(local).map_err(unreadable)?.into())) })
}

impl Args {
    pub async fn execute(self) -> Result<ExitCode> {
        let read = || std::io::read_to_string(std::io::stdin()).map_err(|error| stdio::unreadable(&error));
        let code = if self.code == "-" { read()?.trim_start_matches('\u{feff}').into() } else { self.code };
        let mut names = BTreeSet::new();
        if let Some(path) = self.collect.iter().find(|path| !self.json && !names.insert(name_of(path))) {
            let message = format!("two files of --collect would both be saved as {}", name_of(path));
            return Err(Error::invalid(message, "have the code give them different names, or use --json"));
        }
        let files = Some(self.file.iter().map(|it| read_file(it)).collect::<Result<_>>()?);
        let request = ExecRequest {
            code: Some(code),
            lang: Some(self.lang),
            context: self.context,
            files,
            collect: Some(self.collect.clone()),
            ..self.setting.request()
        };
        let (client, display) = (
            connect::client()?,
            if self.json { Display::Json } else { Display::Exact(Saving { folder: self.save, collect: self.collect }) },
        );
        let manner = Manner {
            passes_stdin: false,
            has_terminal: false,
            can_resume: self.sandbox.is_some(),
            is_code: true,
            is_onlooker: false,
            display,
        };
        match self.sandbox {
            Some(id) => attach(&client, client.exec_stream(&id, &request), manner).await,
            None => {
                attach(&client, client.run_stream(&RunRequest::join(self.new.request(&client).await?, request)), manner)
                    .await
            }
        }
    }
}
