use stockade_api::Result;

use crate::options::InProcess;

/// By their numbers on Linux, from 1, whatever this machine's are.
const NAMES: &str = "HUP INT QUIT ILL TRAP ABRT BUS FPE KILL USR1 SEGV USR2 PIPE ALRM TERM STKFLT CHLD CONT STOP TSTP TTIN \
                     TTOU URG XCPU XFSZ VTALRM PROF WINCH IO PWR SYS";

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    at: InProcess,
    /// A name or a Linux number. KILL ends every descendant; any other goes to the process group
    #[arg(short, long, default_value = "KILL", value_parser = parse_signal)]
    signal: i32,
}

fn parse_signal(text: &str) -> std::result::Result<i32, String> {
    let name = text.to_ascii_uppercase();
    let by_name =
        || NAMES.split(' ').zip(1..).find(|(known, _)| *known == name.trim_start_matches("SIG")).map(|it| it.1);
    text.parse().ok().or_else(by_name).ok_or_else(|| "write a name such as TERM, or a number".into())
}

impl Args {
    pub async fn execute(self) -> Result<()> {
        self.at.find()?.signal(self.signal).await
    }
}
