//! A hello in an isolate, over HTTP, against starting the language's own program.

use std::process::Command;
use std::time::Instant;

use stockade_api::{Code, Language, Result, RunRequest, Tier};
use stockade_client::Client;
use tokio::time::sleep;

use super::measures::{PAUSE, works};
use super::report::Timing;
use super::samples::Pair;
use crate::print;

/// Each with its program, its hello, and how many times faster the isolate is to be.
const HELLOS: [(Language, [&str; 2], &str, f64); 2] = [
    (Language::Javascript, ["node", "-e"], "console.log('hello')", 15.0),
    (Language::Python, ["python3", "-c"], "print('hello')", 3.0),
];

/// Nothing if the tier is absent.
pub async fn measure(client: &Client, runs: u32) -> Result<Vec<Timing>> {
    let mut timings = Vec::new();
    for (language, [program, flag], code, factor) in HELLOS {
        let (lang, tier) = (Some(language), Some(Tier::Isolate));
        let request = RunRequest { code: Some(code.into()), lang, tier, ..RunRequest::default() };
        // The first starts the engine, and is not timed.
        match client.run(&request).await {
            Err(error) if error.code == Code::Unsupported => {
                print::note(format_args!("not measured: {}; {}", error.message, error.hint));
                break;
            }
            other => other?,
        };
        // The system's own, since the first on the path may be a script that takes longer to find it than it to run.
        let (mut local, mut pair) = (Command::new(program), Pair::default());
        local.args([flag, code]).env_clear().env("PATH", "/usr/bin:/usr/local/bin");
        for _ in 0..runs {
            sleep(PAUSE).await;
            let began = Instant::now();
            if works(&mut local) {
                pair.baseline.add(began, 0);
            }
            sleep(PAUSE).await;
            let began = Instant::now();
            let result = client.run(&request).await;
            pair.stockade.add(began, usize::from(!result.is_ok_and(|it| it.stdout == "hello\n")));
        }
        let measure = format!("isolate, hello in {language}");
        timings.push(Timing::times_faster(measure, pair, program, factor));
    }
    Ok(timings)
}
