use std::process::ExitCode;

use stockade_api::{ExecRequest, Result};

use crate::attach::{Display, Manner, attach, terminal};
use crate::connect;
use crate::options::Setting;

#[derive(clap::Args)]
#[command(after_help = "To leave it running, type Enter, ~, d. `stockade attach` comes back to it.")]
pub struct Args {
    /// A name, an id or a unique prefix of an id
    id: String,
    #[command(flatten)]
    setting: Setting,
}

impl Args {
    pub async fn execute(self) -> Result<ExitCode> {
        let client = connect::client()?;
        let request = ExecRequest { tty: Some(terminal::size().unwrap_or_default()), ..self.setting.request() };
        let manner = Manner {
            passes_stdin: true,
            has_terminal: true,
            can_resume: true,
            is_code: false,
            is_onlooker: false,
            display: Display::Exact(Default::default()),
        };
        attach(&client, client.exec_stream(&self.id, &request), manner).await
    }
}
