use clap::CommandFactory;
use stockade_api::Result;

use crate::{Cli, print};

#[derive(clap::Args)]
pub struct Args {
    shell: clap_complete::Shell,
}

impl Args {
    pub fn execute(self) -> Result<()> {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut Cli::command(), "stockade", &mut script);
        print::line(String::from_utf8_lossy(&script).trim_end())
    }
}
