//! Stateful interpreters. Each is an ordinary process that runs a driver script, takes calls on its standard input, and
//! [marks](marks) its output. The host keeps nothing of it, so it outlives the server as any process does.

mod call;
pub mod files;
mod marks;

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Weak};
use std::time::Duration;

use call::Call;
use futures_util::StreamExt;
use parking_lot::Mutex;
use stockade_api::{Code, Error, Language, Name, Offsets, Process, ProcessState, Result};
use tokio::sync::OwnedMutexGuard;

use crate::guest::Guest;
use crate::{Cell, Command, Events, Program};

pub const PYTHON_DRIVER: &str = include_str!("driver.py");
/// The driver travels in a variable, where `ps` does not show it and `pkill -f` does not match its words.
const DRIVER_VARIABLE: &str = "STOCKADE_DRIVER";

/// A call waits for its turn as long as its timeout, and at least this long.
const LEAST_PATIENCE: Duration = Duration::from_secs(1);

/// One sandbox's. Calls to the same context take turns, so that a timeout interrupts no other call.
#[derive(Default)]
pub struct Interpreters(Mutex<HashMap<Name, Weak<tokio::sync::Mutex<()>>>>);

fn driver(language: Language) -> (&'static [&'static str], &'static str) {
    match language {
        Language::Python => {
            (&["python3", "-u", "-c", "import os; exec(os.environ.pop('STOCKADE_DRIVER'))"], PYTHON_DRIVER)
        }
        Language::Javascript => (
            &["node", "--no-force-async-hooks-checks", "-e", "eval(process.env.STOCKADE_DRIVER)"],
            include_str!("driver.js"),
        ),
    }
}

impl Interpreters {
    /// `env` is the template's.
    pub async fn evaluate(&self, guest: Guest, mut cell: Cell, env: BTreeMap<String, String>) -> Result<Events> {
        let patience = cell.timeout_ms.map_or(Duration::MAX, Duration::from_millis);
        let (turn, known) = tokio::time::timeout(patience.max(LEAST_PATIENCE), self.free(&guest, &cell.context))
            .await
            .map_err(|_| {
                let message =
                    format!("the context `{}` is still running other code, so this did not run", cell.context);
                Error::new(
                    Code::ContextBusy,
                    message,
                    "interrupt that with signal 2 (`stockade kill -s INT`), or name another `context`",
                )
            })??;
        files::send(&guest, &mut cell).await?;
        let (process, from, restarted) = match known {
            Some(known) if known.state == ProcessState::Running => {
                require_same(&known, &cell)?;
                (known.process, known.output_bytes, false)
            }
            ended => {
                start(&guest, &cell, env).await?;
                (cell.process.clone(), Offsets::default(), ended.is_some())
            }
        };
        let output = guest.clone().attach(process.clone(), from, None).await?;
        let collect = files::collector(guest.clone(), &cell);
        Call::begin(guest, process, cell, output, restarted, turn).map(|call| collect(call.events().boxed()))
    }

    /// Also one that only waits for its turn, of which the agent knows nothing.
    pub fn has_call(&self) -> bool {
        self.0.lock().values().any(|queue| queue.strong_count() > 0)
    }

    /// Waits until the context runs nothing, and gives its latest process.
    async fn free(&self, guest: &Guest, context: &Name) -> Result<(OwnedMutexGuard<()>, Option<Process>)> {
        let turn = self.turn(context).await;
        loop {
            let known = match guest.process(context.as_str()).await {
                Err(error) if matches!(error.code, Code::ProcessNotFound | Code::AmbiguousId) => None,
                found => Some(found?).filter(|it| it.context.as_deref() == Some(context.as_str())),
            };
            // Its call came through an earlier server.
            if !known.as_ref().is_some_and(|it| it.busy) {
                return Ok((turn, known));
            }
            tokio::time::sleep(Duration::from_millis(50)).await;
        }
    }

    async fn turn(&self, context: &Name) -> OwnedMutexGuard<()> {
        let queue = {
            let mut queues = self.0.lock();
            queues.retain(|_, queue| queue.strong_count() > 0);
            let queue = queues.get(context).and_then(Weak::upgrade).unwrap_or_default();
            queues.insert(context.clone(), Arc::downgrade(&queue));
            queue
        };
        queue.lock_owned().await
    }
}

async fn start(guest: &Guest, cell: &Cell, env: BTreeMap<String, String>) -> Result<()> {
    let (argv, source) = driver(cell.language);
    let command = Command {
        process: cell.process.clone(),
        program: Program::Argv(argv.iter().map(|word| word.to_string()).collect()),
        cwd: None,
        user: cell.user.clone(),
        sandbox_env: cell.sandbox_env.clone(),
        env: [(DRIVER_VARIABLE.into(), source.into())].into(),
        open_stdin: true,
        timeout_ms: None,
        detached: true,
        tty: None,
        shell_name: None,
    };
    guest.clone().exec(command, env, Some(cell.context.to_string())).await.map(drop)
}

fn require_same(known: &Process, cell: &Cell) -> Result<()> {
    if driver(cell.language).0.first() == Some(&known.command.as_str())
        && cell.user.as_ref().is_none_or(|user| *user == known.user)
    {
        return Ok(());
    }
    let message = format!("the context `{}` runs another language, or as another user", cell.context);
    Err(Error::invalid(message, "name another `context`, or end this one with `stockade kill`"))
}
