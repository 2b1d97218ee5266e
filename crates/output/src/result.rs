//! Turns the events of a stream into its result.

use stockade_api::{ExecEvent, ExecResult, Offsets, ProcessId, RichResult};

use crate::Collector;

/// For all the rich results of one call. Those past it count as left out.
const MAX_RICH_BYTES: usize = 17 << 20;
/// What a rich result costs beyond its text, so that their number is bounded too.
const RICH_OVERHEAD: usize = 1024;

pub struct Gatherer {
    budget: usize,
    collector: Collector,
    result: ExecResult,
    left_out: u64,
    rich_bytes: usize,
    process: Option<ProcessId>,
    /// How far the events have come.
    pub next: Offsets,
}

impl Gatherer {
    pub fn new(budget: usize, raw: bool) -> Self {
        let (collector, result, next) = (Collector::new(budget, raw), ExecResult::default(), Offsets::default());
        Self { budget, collector, result, left_out: 0, rich_bytes: 0, process: None, next }
    }

    pub fn add(&mut self, event: ExecEvent) {
        match event {
            ExecEvent::Started { process, .. } => self.process = Some(process),
            ExecEvent::Stdout(piece) => {
                self.next.stdout = piece.next;
                self.collector.stdout(&piece.into_bytes());
            }
            ExecEvent::Stderr(piece) => {
                self.next.stderr = piece.next;
                self.collector.stderr(&piece.into_bytes());
            }
            ExecEvent::Skipped(Offsets { stdout, stderr }) => {
                if stdout > 0 {
                    self.next.stdout = self.next.stdout.saturating_add(stdout);
                    self.collector.skip_stdout(stdout);
                }
                if stderr > 0 {
                    self.next.stderr = self.next.stderr.saturating_add(stderr);
                    self.collector.skip_stderr(stderr);
                }
            }
            ExecEvent::Result(result) => self.add_rich(result),
            ExecEvent::Exception(mut exception) => {
                for text in [&mut exception.name, &mut exception.message, &mut exception.traceback] {
                    self.shorten(text);
                }
                self.result.exception = Some(exception);
            }
            ExecEvent::Denied(denial) => self.result.denied.push(denial),
            ExecEvent::File(file) => self.result.files.push(file),
            ExecEvent::Exit(outcome) => self.result.outcome = outcome,
            ExecEvent::Approval(_) | ExecEvent::Running | ExecEvent::Error { .. } => {}
        }
    }

    /// `is_kept` says whether the process's output can still be read.
    pub fn finish(self, is_kept: bool) -> ExecResult {
        let excerpts = self.collector.excerpts();
        let truncated = Some(excerpts.truncated.saturating_add(self.left_out)).filter(|bytes| *bytes > 0);
        let process = self.process.filter(|_| is_kept && (truncated.is_some() || excerpts.binary));
        ExecResult {
            stdout: excerpts.stdout,
            stderr: excerpts.stderr,
            binary: excerpts.binary,
            truncated,
            process,
            ..self.result
        }
    }

    fn add_rich(&mut self, mut result: RichResult) {
        let is_only_text = result.formats.len() == 1;
        if let Some(text) = result.formats.get_mut("text/plain") {
            self.shorten(text);
            if result.main {
                self.result.value = Some(text.clone());
                if is_only_text {
                    return;
                }
            }
        }
        let size: usize = result.formats.iter().map(|(kind, text)| kind.len() + text.len()).sum();
        let cost = size + RICH_OVERHEAD * result.formats.len().max(1);
        if self.rich_bytes + cost > MAX_RICH_BYTES {
            self.left_out += size as u64;
        } else {
            self.rich_bytes += cost;
            self.result.results.push(result);
        }
    }

    fn shorten(&mut self, text: &mut String) {
        if text.len() > self.budget.max(256) {
            let mut collector = Collector::new(self.budget.max(256), true);
            collector.stdout(text.as_bytes());
            let excerpts = collector.excerpts();
            (*text, self.left_out) = (excerpts.stdout, self.left_out + excerpts.truncated);
        }
    }
}
