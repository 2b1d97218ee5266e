use std::path::PathBuf;
use std::process::ExitCode;

use stockade_api::{CreateSandbox, ExecRequest, Language, Name, Result, RunRequest};

use crate::attach::{Display, Manner, attach};
use crate::options::Setting;
use crate::{connect, stdio};

#[derive(clap::Args)]
#[command(
    after_help = "Ctrl-C and --timeout interrupt the code and keep its context. `stockade kill ID CONTEXT` ends that."
)]
pub struct Args {
    /// python or javascript
    #[arg(long, default_value = "python")]
    lang: Language,
    /// Keep the state in this sandbox [default: a new one, deleted afterwards]
    #[arg(long, value_name = "ID")]
    sandbox: Option<String>,
    /// Which of the sandbox's interpreters [default: the language's name]
    #[arg(long, value_name = "NAME", requires = "sandbox")]
    context: Option<Name>,
    #[command(flatten)]
    setting: Setting,
    /// Save pictures, HTML and other rich results in this folder
    #[arg(long, value_name = "DIR")]
    save: Option<PathBuf>,
    /// Print the result as JSON, with lean output, instead of streaming
    #[arg(long, conflicts_with = "save")]
    json: bool,
    /// The code, or - to read it from standard input
    #[arg(allow_negative_numbers = true)]
    code: String,
}

impl Args {
    pub async fn execute(self) -> Result<ExitCode> {
        let read = || std::io::read_to_string(std::io::stdin()).map_err(|error| stdio::unreadable(&error));
        let code = if self.code == "-" { read()?.trim_start_matches('\u{feff}').into() } else { self.code };
        let request =
            ExecRequest { code: Some(code), lang: Some(self.lang), context: self.context, ..self.setting.request() };
        let (client, display) = (connect::client()?, if self.json { Display::Json } else { Display::Exact(self.save) });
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
                attach(&client, client.run_stream(&RunRequest::join(CreateSandbox::default(), request)), manner).await
            }
        }
    }
}
