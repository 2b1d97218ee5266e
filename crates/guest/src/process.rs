//! The agent's view of one command or file operation: its pipes, its output and how it ended.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::time::{Duration, Instant, UNIX_EPOCH};

use rustix::io::Errno;
use rustix::pipe::fcntl_setpipe_size;
use rustix::process::Pid;
use stockade_wire::{Event, Exit, Failure, FailureKind, MAX_DATA, Program, Size, Start, Status};

use crate::call::Call;
use crate::child::{Report, Task};
use crate::keeper::Keeper;
use crate::limits::Reading;
use crate::output::{Output, offsets};
use crate::pipe::{Ends, Plumbing};
use crate::terminal;

/// How much of a command's text a listing shows.
const SHOWN_CHARACTERS: usize = 200;
/// More than the kernel buffers for a terminal.
const TERMINAL_BYTES: u64 = 1 << 20;
const WIDE_PIPE: usize = 4 * MAX_DATA;
const RETYPE: Duration = Duration::from_millis(100);

#[derive(Clone, Copy)]
pub enum Pipe {
    /// Standard output or error, as 0 or 1.
    Output(usize),
    Reports,
}

#[derive(Default)]
pub struct Process {
    /// File operations have none.
    pub command: Option<Status>,
    /// Lives as long as any descendant does.
    pub keeper: Option<Pid>,
    /// The same keeper, for as long as it might be used again.
    pub reusable: Option<Keeper>,
    pub started: Option<Event>,
    /// For a terminal, its master end, until the process ends.
    pub stdin: Option<OwnedFd>,
    pub output: Output,
    pub began: Option<Instant>,
    pub deadline: Option<Instant>,
    pub timed_out: bool,
    pub close_again_at: Option<Instant>,
    /// How the limits stood when it began.
    pub before: Reading,
    /// Whether it was seen using up the process limit just before it was killed.
    pub was_crowding: bool,
    /// Its first process has ended so, and what that left behind has until then to finish writing.
    pub ending: Option<(Exit, Instant)>,
    pub end: Option<Event>,
    pub call: Option<Call>,
    /// A named shell, which should get to write down its state before a timeout kills it.
    pub has_state: bool,
    /// Started detached, so no reader may hold it back for long.
    pub is_unattended: bool,
    /// A file operation that may be killed at any moment.
    pub only_reads: bool,
    is_prompt: bool,
    /// Whether its input ends with the stream that started it.
    input_is_starters: bool,
    outputs: [Option<OwnedFd>; 2],
    is_widened: [bool; 2],
    reports: Option<OwnedFd>,
    report_text: Vec<u8>,
}

impl Process {
    /// `spare` is taken if it fits.
    pub fn start(task: &Task, keeper: Keeper, before: Reading, spare: &mut Option<Plumbing>) -> io::Result<Self> {
        let terminal = if let Task::Command(start) = task { start.terminal } else { None };
        let Plumbing { ends, theirs } =
            spare.take_if(|_| terminal.is_none()).map_or_else(|| Plumbing::new(terminal), Ok)?;
        keeper.assign(task, &theirs)?;
        Ok(Self::new(task, keeper, before, ends))
    }

    /// For a task that its keeper has just been given.
    pub fn new(task: &Task, keeper: Keeper, before: Reading, Ends { stdin, outputs, reports }: Ends) -> Self {
        let start = if let Task::Command(start) = task { Some(start) } else { None };
        let has_input = match task {
            Task::Command(start) => start.stdin || start.terminal.is_some(),
            Task::File { operation, .. } => operation.takes_input(),
        };
        if start.is_none() && has_input {
            let _ = fcntl_setpipe_size(&stdin, stockade_wire::WINDOW);
        }
        let began = Instant::now();
        Self {
            command: start.map(|start| describe(start)),
            keeper: Some(keeper.pid),
            reusable: Some(keeper),
            stdin: has_input.then_some(stdin),
            began: Some(began),
            deadline: start.and_then(|start| began.checked_add(Duration::from_millis(start.timeout_ms?))),
            before,
            only_reads: matches!(task, Task::File { operation, .. } if operation.only_reads()),
            has_state: start.is_some_and(|start| start.shell.is_some() && !start.detached),
            is_unattended: start.is_some_and(|start| {
                start.detached && start.context.as_ref().is_none_or(|it| it == stockade_wire::START_CONTEXT)
            }),
            is_prompt: start.is_some_and(|start| start.program == Program::Prompt),
            input_is_starters: start.is_none_or(|start| !start.detached && start.terminal.is_none()),
            outputs,
            reports: Some(reports),
            ..Self::default()
        }
    }

    /// A command of an earlier agent's.
    pub fn restore(status: Status, output: Output) -> Self {
        let (started, end) = (Event::Started { pid: status.pid, size: None }, status.exit.unwrap_or_default());
        Self { command: Some(status), started: Some(started), output, end: Some(Event::Exited(end)), ..Self::default() }
    }

    /// Only a command that did start, or was killed first, has one.
    pub fn status(&self) -> Option<Status> {
        let exit = match self.end {
            Some(Event::Exited(exit)) => Some(exit),
            Some(_) => return None,
            None => None,
        };
        Some(Status {
            pid: self.pid().or(exit.map(|_| 0))?,
            output: offsets(self.output.end()),
            exit,
            busy: self.call.is_some(),
            ..self.command.clone()?
        })
    }

    pub fn pid(&self) -> Option<i32> {
        if let Some(Event::Started { pid: pid @ 1.., .. }) = self.started { Some(pid) } else { None }
    }

    pub fn running(&self) -> Result<(), Failure> {
        let name = self.command.as_ref().map_or("", |command| &command.process);
        let ended = || Failure::new(FailureKind::ProcessEnded, format_args!("process {name} has ended"));
        if self.end.is_none() { Ok(()) } else { Err(ended()) }
    }

    pub fn is_running_command(&self) -> bool {
        self.command.is_some() && self.end.is_none()
    }

    /// An interpreter between calls, or a shell at its prompt, is not at work.
    pub fn is_at_work(&self) -> bool {
        let is_interpreter = self.command.as_ref().is_some_and(|command| command.context.is_some());
        // After `exec`, the same process is another program.
        let is_shell = |pid| std::fs::read(format!("/proc/{pid}/comm")).is_ok_and(|name| name.ends_with(b"sh\n"));
        let is_in_front = |pid| self.terminal().and_then(terminal::foreground) == Some(pid);
        let is_at_prompt = self.is_prompt && self.pid().is_some_and(|pid| is_in_front(pid) && is_shell(pid));
        self.is_running_command() && !is_at_prompt && (!is_interpreter || self.call.is_some())
    }

    /// When it next needs attention.
    pub fn next_wake(&self) -> Option<Instant> {
        let interrupt = self.call.as_ref().and_then(|call| call.next_interrupt);
        [self.deadline, self.close_again_at, interrupt, self.ending.map(|(_, at)| at)].into_iter().flatten().min()
    }

    pub fn has_open_output(&self) -> bool {
        self.outputs.iter().any(Option::is_some)
    }

    pub fn is_detached(&self) -> bool {
        self.command.as_ref().is_some_and(|command| command.detached)
    }

    pub fn is_worth_a_record(&self) -> bool {
        self.command.as_ref().is_some_and(|it| it.context.as_deref() != Some(stockade_wire::REHEARSAL_CONTEXT))
    }

    /// Whether only its record is left.
    pub fn is_gone(&self) -> bool {
        self.end.is_some() && self.keeper.is_none()
    }

    pub fn terminal(&self) -> Option<&OwnedFd> {
        self.stdin.as_ref().filter(|_| self.has_terminal())
    }

    pub fn has_terminal(&self) -> bool {
        self.command.as_ref().is_some_and(|command| command.terminal.is_some())
    }

    pub fn resize(&mut self, size: Size) -> Result<(), Failure> {
        self.running()?;
        let master =
            self.terminal().ok_or_else(|| Failure::new(FailureKind::NoTerminal, "the process has no terminal"))?;
        terminal::resize(master, size).map_err(|error| Failure::new(FailureKind::Other, error))?;
        self.command.iter_mut().for_each(|command| command.terminal = Some(size));
        Ok(())
    }

    /// A terminal stays open, and has Ctrl-D typed from time to time.
    pub fn close_input(&mut self) {
        let Some(master) = self.terminal() else { return self.stdin = None };
        let _ = terminal::type_end_of_input(master);
        self.close_again_at = Some(Instant::now() + RETYPE);
    }

    /// The stream that started it has gone before its end.
    pub fn lose_starter(&mut self) {
        self.command.iter_mut().for_each(|command| command.detached = true);
        self.stdin.take_if(|_| self.input_is_starters);
    }

    pub fn readable(&self) -> impl Iterator<Item = (Pipe, BorrowedFd<'_>)> {
        let flows = self.end.is_some() || !self.output.is_held_back();
        let outputs =
            self.outputs.iter().enumerate().filter(move |_| flows).map(|(which, it)| (Pipe::Output(which), it));
        outputs
            .chain([(Pipe::Reports, &self.reports)])
            .filter_map(|(which, pipe)| Some((which, pipe.as_ref()?.as_fd())))
    }

    /// Reads from a pipe that is ready, and returns what its child or keeper reported.
    pub fn read(&mut self, pipe: Pipe, buffer: &mut [u8]) -> Vec<Report> {
        let Pipe::Output(which) = pipe else { return self.read_reports(buffer) };
        let bytes = read_some(&mut self.outputs[which], buffer);
        // What a background child writes after the end is read, so that it never blocks, and dropped.
        if self.end.is_none() {
            self.output.push(which, bytes);
        }
        self.call.take_if(|call| which == 1 && call.ends_with(bytes));
        // With more room in a pipe that it has filled, a program and the agent wake each other less often.
        if bytes.len() == MAX_DATA && !std::mem::replace(&mut self.is_widened[which], true) {
            let _ = self.outputs[which].as_ref().map(|pipe| fcntl_setpipe_size(pipe, WIDE_PIPE));
        }
        Vec::new()
    }

    /// Takes what is in the pipes now as the last of the output. A background child may hold them open for ever.
    pub fn finish(&mut self, end: Event, buffer: &mut [u8]) {
        // A terminal's count leaves out what the kernel has yet to pass to its master end.
        let has_terminal = self.has_terminal();
        let waiting =
            |pipe: &OwnedFd| if has_terminal { Some(TERMINAL_BYTES) } else { rustix::io::ioctl_fionread(pipe).ok() };
        for (which, pipe) in self.outputs.iter_mut().enumerate() {
            let mut left = pipe.as_ref().and_then(waiting).unwrap_or(0);
            while left > 0 {
                let bytes = read_some(pipe, &mut buffer[..MAX_DATA.min(left as usize)]);
                self.output.push(which, bytes);
                left = if bytes.is_empty() { 0 } else { left - bytes.len() as u64 };
            }
        }
        // It was killed before its program began, as by a short timeout, and so has no pid.
        if matches!(end, Event::Exited(_)) {
            self.started.get_or_insert(Event::Started { pid: 0, size: None });
        }
        (self.end, self.stdin, self.reports, self.reusable) = (Some(end), None, None, None);
        (self.deadline, self.close_again_at, self.ending, self.call) = (None, None, None, None);
    }

    pub fn close_pipes(&mut self) {
        self.outputs = [None, None];
    }

    fn read_reports(&mut self, buffer: &mut [u8]) -> Vec<Report> {
        self.report_text.extend_from_slice(read_some(&mut self.reports, buffer));
        let whole = self.report_text.iter().rposition(|&byte| byte == b'\n').map_or(0, |at| at + 1);
        let lines: Vec<u8> = self.report_text.drain(..whole).collect();
        let reports = lines.split(|&byte| byte == b'\n').filter_map(|line| serde_json::from_slice(line).ok());
        reports.chain(self.reports.is_none().then_some(Report::KeeperLost)).collect()
    }
}

fn describe(start: &Start) -> Status {
    let words = match &start.program {
        Program::Argv(argv) => &argv[..if start.context.is_some() { argv.len().min(1) } else { argv.len() }],
        Program::Shell(text) => std::slice::from_ref(text),
        Program::Prompt => &["$SHELL".into()],
        Program::Sftp => &["sftp".into()],
    };
    let text = words.iter().flat_map(|word| std::iter::once(' ').chain(word.chars())).skip(1);
    Status {
        process: start.process.clone(),
        command: text.take(SHOWN_CHARACTERS).collect(),
        user: start.identity.user.clone(),
        context: start.context.clone(),
        terminal: start.terminal,
        detached: start.detached,
        started_at_ms: UNIX_EPOCH.elapsed().unwrap_or_default().as_millis() as u64,
        ..Status::default()
    }
}

/// Closes the pipe at its end.
fn read_some<'a>(pipe: &mut Option<OwnedFd>, buffer: &'a mut [u8]) -> &'a [u8] {
    match pipe.as_ref().map(|pipe| rustix::io::read(pipe, &mut *buffer)) {
        Some(Ok(count)) if count > 0 => return &buffer[..count],
        Some(Err(Errno::AGAIN | Errno::INTR)) => {}
        _ => *pipe = None,
    }
    &[]
}
