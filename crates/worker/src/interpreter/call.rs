//! One call to an interpreter, from sending its code to the marks of its end.

use std::collections::VecDeque;
use std::time::Duration;

use futures_util::{Stream, StreamExt, stream};
use serde_json::json;
use stockade_api::{Error, Exception, ExecEvent, Outcome, Piece, ProcessId, Result, random_hex};
use tokio::sync::OwnedMutexGuard;
use tokio::task::JoinSet;
use tokio::time::Instant;

use super::marks::{Marks, Message, Part, end_mark};
use crate::guest::Guest;
use crate::{Cell, Events};

const SIGINT: i32 = 2;

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Before,
    Running,
    Over,
}

pub struct Call {
    output: Events,
    /// For standard output and error.
    marks: [Marks; 2],
    stages: [Stage; 2],
    /// What an interpreter says that does not get as far as the call.
    complaint: Vec<u8>,
    /// Held until the code runs, so that the client's interrupt cannot come too early.
    started: Option<ExecEvent>,
    ready: VecDeque<ExecEvent>,
    began: Instant,
    deadline: Option<Instant>,
    outcome: Outcome,
    /// Dropping it stops the sending.
    _sending: JoinSet<()>,
    turn: Option<OwnedMutexGuard<()>>,
}

impl Call {
    pub fn begin(
        guest: Guest,
        process: ProcessId,
        cell: Cell,
        output: Events,
        restarted: bool,
        turn: OwnedMutexGuard<()>,
    ) -> Result<Self> {
        let id = random_hex(8)?;
        // The first line end cuts off whatever an earlier server left half sent.
        let request = json!({ "id": id, "code": cell.code, "env": cell.env, "collects": !cell.collect.is_empty(), "cwd": cell.cwd.and_then(|cwd| guest.folder(Some(cwd))) });
        let (input, mut tasks) = (stream::iter([Ok(format!("\n{request}\n").into())]).boxed(), JoinSet::new());
        let (mark, timeout_ms) = (end_mark(&id), cell.timeout_ms);
        // If it fails, the interpreter has ended, and its output says so.
        tasks.spawn(async move { drop(guest.call(process.as_str(), input, mark, timeout_ms).await) });
        Ok(Self {
            output,
            marks: [Marks::new(&id), Marks::new(&id)],
            stages: [Stage::Before; 2],
            complaint: Vec::new(),
            started: None,
            ready: VecDeque::new(),
            began: Instant::now(),
            deadline: cell.timeout_ms.map(|ms| Instant::now() + Duration::from_millis(ms)),
            outcome: Outcome { restarted, ..Outcome::default() },
            _sending: tasks,
            turn: Some(turn),
        })
    }

    pub fn events(self) -> impl Stream<Item = Result<ExecEvent>> {
        let next = |mut call: Self| async move {
            while call.ready.is_empty() && call.turn.is_some() {
                let event =
                    call.output.next().await.ok_or_else(|| Error::internal("the interpreter's status was lost"))?;
                call.take(event?);
            }
            Ok(call.ready.pop_front().map(|event| (event, call)))
        };
        stream::try_unfold(self, next).fuse()
    }

    fn take(&mut self, event: ExecEvent) {
        match event {
            ExecEvent::Started { .. } => self.started = Some(event),
            ExecEvent::Stdout(piece) => self.read(0, piece),
            ExecEvent::Stderr(piece) => self.read(1, piece),
            ExecEvent::Exit(outcome) => {
                let complaint = std::mem::take(&mut self.complaint);
                if self.stages[1] == Stage::Before {
                    self.give(ExecEvent::Stderr(Piece::exact(complaint.into(), 0)));
                }
                let message =
                    format!("the interpreter ended with exit code {}, and its state is lost", outcome.exit_code);
                self.give(ExecEvent::Exception(Exception {
                    name: "InterpreterEnded".into(),
                    traceback: message.clone(),
                    message,
                }));
                self.outcome = Outcome { restarted: self.outcome.restarted, ..outcome };
                self.finish(outcome.signal.is_some());
            }
            other => self.give(other),
        }
    }

    fn read(&mut self, which: usize, piece: Piece) {
        let next = piece.next;
        self.marks[which].push(&piece.into_bytes());
        while let Some(part) = self.marks[which].next().filter(|_| self.turn.is_some()) {
            match (part, self.stages[which]) {
                (Part::Message(Message::Begin), _) => {
                    self.stages[which] = Stage::Running;
                    self.ready.extend(self.started.take());
                }
                (Part::Output(bytes), Stage::Before) if which == 1 && self.complaint.len() < 4096 => {
                    self.complaint.extend(bytes)
                }
                (Part::Output(bytes), Stage::Running) => {
                    self.give([ExecEvent::Stdout, ExecEvent::Stderr][which](Piece::exact(bytes, next)));
                }
                (Part::Output(_), _) => {}
                (Part::Message(Message::Result(result)), _) => self.give(ExecEvent::Result(result)),
                (Part::Message(Message::Exception(exception)), _) => {
                    self.outcome.exit_code = self.outcome.exit_code.max(1);
                    self.give(ExecEvent::Exception(exception));
                }
                (Part::Message(Message::End { interrupted }), _) => {
                    self.stages[which] = Stage::Over;
                    if interrupted {
                        self.outcome.exit_code = 128 + SIGINT;
                    }
                    if self.stages == [Stage::Over; 2] {
                        self.finish(interrupted);
                    }
                }
            }
        }
    }

    fn give(&mut self, event: ExecEvent) {
        self.ready.extend(self.started.take().into_iter().chain([event]));
    }

    fn finish(&mut self, was_signalled: bool) {
        let mut outcome = Outcome { duration_ms: self.began.elapsed().as_millis() as u64, ..self.outcome };
        if was_signalled && self.deadline.is_some_and(|deadline| deadline <= Instant::now()) {
            (outcome.exit_code, outcome.timed_out, outcome.signal) = (124, true, None);
        }
        self.turn = None;
        self.give(ExecEvent::Exit(outcome));
    }
}
