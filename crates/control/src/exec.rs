//! Commands and code. Buffered or streamed, in a sandbox that exists or in one made for the purpose, each takes the same path.

use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::stream::{self, BoxStream, StreamExt};
use stockade_api::{
    Code, Error, ExecEvent, ExecRequest, ExecResult, Outcome, Process, ProcessId, Result, RunRequest, SandboxId, Tier,
};
use stockade_store::SandboxRecord;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;

use crate::attended::attended;
use crate::gathering::Budget;
use crate::job::{Delivery, Job};
use crate::operation::{Operation, outcome_of};
use crate::witness::Witness;
use crate::{Caller, Control};

type Sender = mpsc::Sender<ExecEvent>;

/// A command that has started or waits for approval: `Started`, then output, then `Exit` or `Error`.
///
/// Dropping it closes the command's standard input and lets it run on, except after `run`, whose sandbox is deleted.
pub type Execution = BoxStream<'static, ExecEvent>;

/// Where a command runs.
pub enum Order {
    /// In the sandbox that this names.
    Exec(String, Box<ExecRequest>),
    /// In a sandbox that is deleted before the command's end is reported; or if it is detached, once it is idle.
    Run(Box<RunRequest>),
}

impl Order {
    pub fn is_detached(&self) -> bool {
        matches!(self, Self::Exec(_, request) if request.detach == Some(true))
            || matches!(self, Self::Run(request) if request.detach == Some(true))
    }
}

enum Place {
    Existing(String),
    New(Box<SandboxRecord>),
}

impl Control {
    /// Waits for the end, keeping a bounded part of the output.
    pub async fn result(&self, caller: Caller, order: Order) -> Result<ExecResult> {
        let (place, request) = self.place(&caller, order).await?;
        self.gather(caller, place, request).await
    }

    /// Runs the policy's own command in a sandbox made for it.
    pub(crate) async fn run_check(
        &self,
        caller: &Caller,
        new: SandboxRecord,
        command: String,
        timeout_s: f64,
    ) -> Result<ExecResult> {
        let request = ExecRequest {
            command: Some(command),
            timeout_s: Some(timeout_s),
            max_output_bytes: Some(4096),
            ..ExecRequest::default()
        };
        self.gather(Caller { is_policy: true, ..caller.clone() }, Place::New(new.into()), request).await
    }

    async fn gather(&self, caller: Caller, place: Place, request: ExecRequest) -> Result<ExecResult> {
        let (budget, is_kept) =
            (Budget::take(request.max_output_bytes, request.raw)?, matches!(place, Place::Existing(_)));
        let (events, work) = self.execute(caller, place, Job::check(request, Delivery::Buffered)?);
        let (mut execution, mut gatherer) = (attended(events, work), budget.gatherer());
        while let Some(event) = execution.next().await {
            match event {
                ExecEvent::Error { error } => return Err(error),
                ExecEvent::Exit(_) => {
                    gatherer.add(event);
                    return Ok(gatherer.finish(is_kept));
                }
                _ => gatherer.add(event),
            }
        }
        Err(status_lost())
    }

    /// Waits for the command to start.
    pub async fn stream(&self, caller: Caller, order: Order) -> Result<Execution> {
        let (place, request) = self.place(&caller, order).await?;
        let (mut rest, work) = self.execute(caller, place, Job::check(request, Delivery::Streamed)?);
        tokio::spawn(work);
        match rest.recv().await.ok_or_else(status_lost)? {
            ExecEvent::Error { error } => Err(error),
            first => Ok(stream::iter([first]).chain(stream::poll_fn(move |context| rest.poll_recv(context))).boxed()),
        }
    }

    /// Returns once the command has started.
    pub async fn detach(&self, caller: Caller, order: Order) -> Result<Process> {
        let (place, request) = self.place(&caller, order).await?;
        let (mut job, (_client, client_has_gone)) =
            (Job::check(request, Delivery::Detached)?, tokio::sync::oneshot::channel::<()>());
        self.to_the_end(async move |control| {
            let is_new = matches!(place, Place::New(_));
            let (mut operation, record) = control.enter(&caller, place, &mut job).await?;
            let (id, process) = (record.id.clone(), job.process().clone());
            let started = async {
                let record = tokio::select! {
                    biased;
                    admitted = control.admit(&caller, record, &job) => admitted?,
                    _ = client_has_gone => return Err(client_gone()),
                };
                let record = control.wake_for_work(&caller, record).await?;
                let witness = control.witness(&id).await;
                drop(control.start_job(record, job).await?);
                operation.has_run = true;
                control.watch_process(caller.project.clone(), id.clone(), process.clone(), witness).await?;
                control.worker.process(&id, process.as_str()).await
            };
            let started = started.await;
            control
                .finish(operation, started.as_ref().map_or_else(|_| outcome_of(&started), |_| "detached".into()))
                .await;
            if is_new && started.is_err() {
                control.delete_by_id(&caller, &id).await?;
            }
            started
        })
        .await
    }

    async fn place(&self, caller: &Caller, order: Order) -> Result<(Place, ExecRequest)> {
        let is_ephemeral = !order.is_detached();
        match order {
            Order::Exec(reference, request) => {
                let is_plain = request.code.is_none() && request.tty.is_none() && request.shell_name.is_none();
                if let Some(id) = reference.parse().ok().filter(|_| is_plain) {
                    self.worker.expect_command(&caller.project, &id);
                }
                Ok((Place::Existing(reference), *request))
            }
            Order::Run(request) => {
                let (create, exec) = request.split();
                if create.reuse == Some(true) {
                    let hint = "create the sandbox with `name` and `reuse`, then use exec";
                    return Err(Error::invalid("`reuse` does not go with run, which makes a sandbox of its own", hint));
                }
                let new = match exec.code.is_some() && is_ephemeral {
                    true => Box::pin(self.decide_for_code(caller, create, &exec)).await?,
                    false => Box::pin(self.decide(caller, create, is_ephemeral)).await?,
                };
                Ok((Place::New(new.into()), exec))
            }
        }
    }

    async fn enter(&self, caller: &Caller, place: Place, job: &mut Job) -> Result<(Operation, SandboxRecord)> {
        match place {
            Place::Existing(reference) => self.begin_on(reference, job.operation(caller)?).await,
            // Boxed, or each exec would move the state of a whole create about.
            Place::New(new) => Box::pin(self.create_for(caller, *new, job.operation(caller))).await,
        }
    }

    /// Gives the command's events, and the work that sends them, which must be run to its end.
    fn execute(
        &self,
        caller: Caller,
        place: Place,
        mut job: Job,
    ) -> (mpsc::Receiver<ExecEvent>, BoxFuture<'static, ()>) {
        let ((sender, events), control) = (mpsc::channel(4), self.clone());
        let work = Box::pin(async move {
            let work = async {
                let is_run = matches!(place, Place::New(_));
                let (operation, record) = control.enter(&caller, place, &mut job).await?;
                control.drive(&caller, is_run, operation, record, job, &sender).await
            };
            let last = work.await.map_or_else(|error| ExecEvent::Error { error }, ExecEvent::Exit);
            let _ = sender.send(last).await;
        });
        (events, work)
    }

    /// Runs a job to its end and records how it went. A `run` gives up when its client does, and deletes its sandbox.
    async fn drive(
        &self,
        caller: &Caller,
        is_run: bool,
        operation: Operation,
        record: SandboxRecord,
        job: Job,
        events: &Sender,
    ) -> Result<Outcome> {
        let (id, mut approvals) = (record.id.clone(), self.announcements());
        let tier = record.settings.tier;
        let has_files_to_keep = !caller.is_policy && tier != Tier::Isolate;
        let tell_of_approvals = async {
            while let Some(approval) = approvals.next().await {
                if approval.sandbox == id {
                    let _ = events.send(ExecEvent::Approval(Box::new(approval.brief()))).await;
                }
            }
        };
        let mut witness = Witness::default();
        let mut result = tokio::select! {
            result = self.relay(caller, record, job, events, &mut witness) => Some(result),
            () = events.closed(), if is_run => None,
            () = tell_of_approvals => None,
        };
        let mut is_kept = !is_run;
        // A program may fail for want of its network just before its sandbox is stopped.
        let may_be_halted = match &result {
            Some(Ok(Outcome { exit_code: 0, .. })) | None => false,
            Some(Err(error)) if error.code == Code::SandboxNotRunning => true,
            Some(_) => is_run || self.is_halting(&id),
        };
        if may_be_halted && let Some(halted) = Box::pin(self.explain_halt(&id, is_run && has_files_to_keep)).await {
            (result, is_kept) = (Some(Err(halted)), is_kept || has_files_to_keep);
        }
        let (operation, outcome) = self.with_testimony(operation, witness, result.as_ref()).await;
        let deleted = if !is_kept && tier == Tier::Isolate {
            Box::pin(self.end_isolate(caller, &id, operation, outcome)).await
        } else {
            self.finish(operation, outcome).await;
            if is_kept { Ok(()) } else { Box::pin(self.delete_by_id(caller, &id)).await }
        };
        if let Err(error) = deleted {
            tracing::error!(sandbox = id.as_str(), %error, "cannot record the end of a run");
            self.worker.delete(&id).await?;
        }
        result.unwrap_or_else(|| Err(Error::internal("the client has gone")))
    }

    async fn relay(
        &self,
        caller: &Caller,
        record: SandboxRecord,
        job: Job,
        events: &Sender,
        witness: &mut Witness,
    ) -> Result<Outcome> {
        let (id, process, is_command) = (record.id.clone(), job.process().clone(), matches!(job, Job::Command(..)));
        let admitted = tokio::select! {
            biased;
            admitted = self.admit(caller, record, &job) => admitted?,
            () = events.closed() => return Err(client_gone()),
        };
        let record = self.wake_for_work(caller, admitted).await?;
        *witness = self.witness(&id).await;
        let (mut output, feeding) = tokio::select! {
            biased;
            started = self.start_job(record, job) => started?,
            // Code that is still waiting for its turn does not run for nobody.
            () = events.closed(), if !is_command => return Err(client_gone()),
        };
        let forward = async {
            loop {
                match output.next().await.ok_or_else(status_lost)?? {
                    ExecEvent::Exit(outcome) => return Ok(outcome),
                    event => {
                        witness.see(&event);
                        drop(events.send(event).await);
                    }
                }
            }
        };
        // Leaving the command's stream closes its input, so what came in the request goes first.
        let client_has_gone = async {
            events.closed().await;
            if let Some(feeding) = feeding {
                let _ = feeding.await;
            }
        };
        tokio::select! {
            outcome = forward => return outcome,
            () = client_has_gone, if is_command => {}
        }
        // Reading on for nobody would let the command run ahead of a client that comes back.
        drop(output);
        self.worker.wait(&id, process.as_str()).await?;
        self.see_the_rest(&id, process, witness).await
    }

    async fn start_job(
        &self,
        record: SandboxRecord,
        job: Job,
    ) -> Result<(stockade_worker::Events, Option<JoinHandle<()>>)> {
        match job.inside(&record, self.placeholders(&record).await?) {
            Job::Cell(cell) => Ok((self.worker.evaluate(&record.id, cell).await?, None)),
            Job::Command(command, stdin) => {
                let process = command.process.clone();
                let events = self.worker.exec(&record.id, command).await?;
                Ok((events, stdin.map(|text| self.send_stdin(record.id, process, text))))
            }
        }
    }

    /// Sends all of a command's input, in the background. The command may end without reading it.
    fn send_stdin(&self, sandbox: SandboxId, process: ProcessId, text: Bytes) -> JoinHandle<()> {
        let (worker, input) = (self.worker.clone(), stream::iter([Ok(text)]).boxed());
        tokio::spawn(async move { drop(worker.write_stdin(&sandbox, process.as_str(), input, true).await) })
    }
}

fn status_lost() -> Error {
    Error::internal("the command's status was lost")
}

fn client_gone() -> Error {
    Error::invalid("the client has gone", "send it again")
}
