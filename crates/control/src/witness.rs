//! What a command's audit records say: what was asked, and then how it ended, what it used and what it wrote.

use futures_util::TryStreamExt;
use serde_json::{Value, json};
use stockade_api::{ExecEvent, Name, Offsets, Outcome, ProcessId, Result, SandboxId};
use stockade_evidence::{Fingerprint, fingerprint};

use crate::job::Job;
use crate::operation::{Operation, outcome_of};
use crate::{Caller, Control};

/// Sees a command's events on their way to its client.
#[derive(Default)]
pub struct Witness {
    /// The sandbox's CPU time before it.
    cpu_ns: Option<u64>,
    has_started: bool,
    process: Option<ProcessId>,
    outputs: [Fingerprint; 2],
    /// Of a cell: its value, what it displayed and what it raised, each as a line of JSON.
    results: Fingerprint,
    /// Of a cell: the files that it gave back.
    collected: Vec<Value>,
    /// The sandbox no longer had these when they were read.
    skipped_bytes: u64,
}

impl Witness {
    pub fn see(&mut self, event: &ExecEvent) {
        match event {
            ExecEvent::Started { process, .. } => (self.has_started, self.process) = (true, Some(process.clone())),
            ExecEvent::Stdout(piece) | ExecEvent::Stderr(piece) => {
                let bytes = piece.data.as_ref().map(|it| &it.0[..]).or(piece.text.as_ref().map(String::as_bytes));
                self.outputs[usize::from(matches!(event, ExecEvent::Stderr(_)))].add(bytes.unwrap_or_default());
            }
            ExecEvent::Skipped(bytes) => {
                self.skipped_bytes = self.skipped_bytes.saturating_add(bytes.stdout).saturating_add(bytes.stderr)
            }
            ExecEvent::Result(_) | ExecEvent::Exception(_) => {
                self.results.add(format!("{}\n", json!(event)).as_bytes())
            }
            ExecEvent::File(file) => self.collected.push(file_facts(&file.path, &file.data.0)),
            _ => {}
        }
    }
}

fn file_facts(path: &str, content: &[u8]) -> Value {
    json!({ "path": format!("{path:.200}"), "content": fingerprint(content) })
}

impl Job {
    /// Its variables are given by name only.
    pub fn operation(&mut self, caller: &Caller) -> Result<Operation> {
        let ((kind, detail), command) = (self.describe(), crate::commands::text_of(self));
        let operation = Operation::new(caller, kind, detail)?.with(json!({ "command": command }));
        Ok(match self {
            Self::Cell(it) => operation.hiding(&it.env).with(json!({
                "cwd": it.cwd, "user": it.user, "env": Vec::from_iter(it.env.keys()),
                "files": Vec::from_iter(it.files.iter().map(|(path, content)| file_facts(path, content))),
            })),
            Self::Command(it, stdin) => {
                // A named shell would keep it for later commands.
                it.sandbox_env.extend(
                    operation.traceparent().filter(|_| it.shell_name.is_none()).map(|it| ("TRACEPARENT".into(), it)),
                );
                let stdin = stdin.as_deref().map(fingerprint);
                operation.hiding(&it.env).with(json!({
                    "cwd": it.cwd, "user": it.user, "env": Vec::from_iter(it.env.keys()), "stdin": stdin,
                    "shell_name": it.shell_name, "tty": it.tty.map(|_| true),
                }))
            }
        })
    }
}

impl Control {
    /// For just before the command starts.
    pub(crate) async fn witness(&self, id: &SandboxId) -> Witness {
        self.gauges.stir(id);
        Witness { cpu_ns: self.worker.spent(id, false).await.map(|it| it.cpu_ns), ..Witness::default() }
    }

    /// For a command that has ended with output that nobody has read.
    pub(crate) async fn see_the_rest(
        &self,
        id: &SandboxId,
        process: ProcessId,
        witness: &mut Witness,
    ) -> Result<Outcome> {
        let outcome = self.worker.watch(id, process.as_str()).await?;
        let [stdout, stderr] = witness.outputs.each_ref().map(Fingerprint::bytes);
        let read = async {
            let mut events = self.worker.attach(id, process, Offsets { stdout, stderr }, None).await?;
            while let Some(event) = events.try_next().await? {
                witness.see(&event);
            }
            Ok(())
        };
        read.await.map(|()| outcome)
    }

    /// Also gives its outcome. Without a result, the command was abandoned.
    pub(crate) async fn with_testimony(
        &self,
        mut operation: Operation,
        witness: Witness,
        result: Option<&Result<Outcome>>,
    ) -> (Operation, String) {
        let Witness { cpu_ns, has_started, process, outputs: [stdout, stderr], results, collected, skipped_bytes } =
            witness;
        if let Some(id) = operation.intent.sandbox.as_ref().filter(|_| has_started) {
            let spent = self.worker.spent(id, true).await;
            let cpu_us = spent.zip(cpu_ns).map(|(spent, before)| spent.cpu_ns.saturating_sub(before) / 1000);
            operation.has_run = operation.intent.kind != "process";
            operation.note(json!({
                "process": process, "stdout": stdout.to_json(), "stderr": stderr.to_json(),
                "results": (results.bytes() > 0).then(|| results.to_json()), "collected": collected,
                "skipped_bytes": Some(skipped_bytes).filter(|bytes| *bytes > 0),
                "cpu_s": cpu_us.map(|us| us as f64 / 1e6), "peak_memory_bytes": spent.and_then(|it| it.peak_memory_bytes),
            }));
        }
        let (outcome, facts) = match result {
            Some(Ok(outcome)) => (format!("exit {}", outcome.exit_code), json!(outcome)),
            Some(failed @ Err(error)) => (outcome_of(failed), json!({ "error": error.message })),
            None => ("abandoned".into(), Value::Null),
        };
        (operation.with(facts), outcome)
    }

    /// Records the end of a command that no request waits for, as an operation of its own.
    pub(crate) async fn watch_process(
        &self,
        project: Name,
        id: SandboxId,
        process: ProcessId,
        mut witness: Witness,
    ) -> Result<()> {
        let operation = Operation::new(&Caller::system(project), "process", &process)?.on(&id).aside();
        let (control, operation) = (self.clone(), self.begin(operation).await?);
        tokio::spawn(async move {
            let result = control.see_the_rest(&id, process, &mut witness).await;
            let (operation, outcome) = control.with_testimony(operation, witness, Some(&result)).await;
            control.finish(operation, outcome).await;
        });
        Ok(())
    }
}
