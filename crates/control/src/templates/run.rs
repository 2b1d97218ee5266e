//! The steps of a build that need a sandbox: `RUN`, and the `ADD` of a URL.

use futures_util::stream::{self, StreamExt};
use serde_json::json;
use stockade_api::{Code, Denial, Error, ExecEvent, ExecRequest, Name, Outcome, Result, SandboxId, TemplateEvent};
use stockade_dockerfile::{Action, Bind, Cache, Source, State};
use stockade_store::{ImageInUse, SandboxRecord};
use stockade_worker::{ByteStream, CacheMount, Digest, Image};
use tokio::sync::mpsc;

use super::build::{Build, presets};
use crate::{Order, as_text};

const MAX_CACHES: usize = 16;
/// The host's, so that the download is a sandbox's own, under all of its policy.
const CURL: [&str; 6] = ["curl", "-fsSLg", "--proto", "=http,https", "--speed-time", "120"];

/// How a step's command ended, and what it was refused.
struct Ending(Outcome, Vec<Denial>);

impl Build {
    pub async fn run(
        &mut self,
        base: Option<Digest>,
        action: Action,
        announce: impl Fn(bool) -> TemplateEvent,
    ) -> Result<Image> {
        let Action::Run { argv, env, user, workdir, caches, binds, has_network } = action else {
            return Err(Error::internal("the step is no RUN"));
        };
        let (empty, binds): (Vec<Bind>, _) = binds.into_iter().partition(|bind| bind.from == Source::Scratch);
        let (control, caches) = (self.control.clone(), mounts(&self.caller.project, caches, empty)?);
        // They are copied over the base for the sandbox alone.
        let (mut seen, left_out): (_, Vec<String>) = (base.clone(), binds.iter().map(|it| it.target.clone()).collect());
        for Bind { from, source, target: destination } in binds {
            let copy =
                Action::Copy { from, sources: vec![source], destination, owner: None, mode: None, unpacks: false };
            let image = self.make(seen, copy).await?.image.id;
            self.images.push(image.clone());
            seen = Some(image);
        }
        let inputs =
            json!(["run", argv, env, user, workdir, caches, has_network, seen, left_out, self.grant.secrets()]);
        // What was refused something may go otherwise under another policy.
        let steps = [self.step(&base, json!([inputs, self.grant])), self.step(&base, inputs)];
        let images = control.worker.images();
        for known in &steps {
            if let Some(image) = images.recall(known.clone()).await? {
                self.listener.tell(announce(true)).await;
                return Ok(image);
            }
        }
        self.listener.tell(announce(false)).await;

        let cwd = Some(workdir.clone().unwrap_or_else(|| "/".into()));
        let image = images.derive(seen, presets(State { env, user, workdir, shell: None }), Some(caches)).await?;
        self.images.push(image.id.clone());
        let mut record = control.outline(&self.caller, self.sandbox.clone(), true).await?;
        let (content, digest) = (image.id.to_string(), image.digest.to_string());
        record.settings.image = Some(ImageInUse { content, digest, settings: Default::default() });
        if !has_network {
            (record.settings.grant.policy, record.settings.follows) = (record.settings.grant.policy.closed(), None);
        }
        let this = &*self;
        self.in_sandbox(record, |id| async move {
            let request = ExecRequest { argv: Some(argv), cwd, ..ExecRequest::default() };
            let ending = this.execute(&id, request, None).await?;
            let steps = match &ending {
                Ending(Outcome { exit_code: 0, .. }, refused) => {
                    steps[..if refused.is_empty() { 2 } else { 1 }].to_vec()
                }
                _ => Vec::new(),
            };
            let held = this.control.locks.hold(&id).await;
            this.control.current(&held).await?;
            images.harvest(&id, steps, left_out).await?.ok_or_else(|| ending.failure("the command"))
        })
        .await
    }

    pub async fn download<T, F>(&self, url: String, take: impl FnOnce(ByteStream) -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let record = self.control.outline(&self.caller, self.sandbox.clone(), true).await?;
        self.in_sandbox(record, |id| async move {
            let (sender, mut chunks) = mpsc::channel(4);
            let fetch = async move {
                let argv = CURL.into_iter().map(String::from).chain([url]).collect();
                let request = ExecRequest { argv: Some(argv), ..ExecRequest::default() };
                let error = match self.execute(&id, request, Some(&sender)).await {
                    Ok(Ending(Outcome { exit_code: 0, .. }, _)) => return,
                    Ok(ending) => ending.failure("the download, by the curl of the server's host,"),
                    Err(error) => error,
                };
                let _ = sender.send(Err(error)).await;
            };
            tokio::join!(fetch, take(stream::poll_fn(move |context| chunks.poll_recv(context)).boxed())).1
        })
        .await
    }

    async fn in_sandbox<T, F>(&self, record: SandboxRecord, work: impl FnOnce(SandboxId) -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let id = self.control.get_or_create(&self.caller, record, None, false).await?.id;
        let result = work(id.clone()).await;
        if let Err(error) = self.control.delete_by_id(&self.caller, &id).await {
            tracing::error!(sandbox = id.as_str(), %error, "cannot delete a build's sandbox");
        }
        result
    }

    /// Its output goes to the listener, or its standard output to `data`.
    async fn execute(
        &self,
        id: &SandboxId,
        request: ExecRequest,
        data: Option<&mpsc::Sender<Result<bytes::Bytes>>>,
    ) -> Result<Ending> {
        let execute = async {
            let events = self.control.stream(self.caller.clone(), Order::Exec(id.to_string(), request.into())).await?;
            let (mut events, mut denials) = (if data.is_some() { events } else { as_text(events) }, Vec::new());
            while let Some(event) = events.next().await {
                let text = match (event, data) {
                    (ExecEvent::Stdout(piece), Some(data)) => {
                        data.send(Ok(piece.into_bytes()))
                            .await
                            .map_err(|_| Error::internal("nobody takes the download"))?;
                        continue;
                    }
                    (ExecEvent::Skipped(_), Some(_)) => return Err(Error::internal("part of the download was lost")),
                    (ExecEvent::Stdout(piece) | ExecEvent::Stderr(piece), _) => {
                        String::from_utf8_lossy(&piece.into_bytes()).into()
                    }
                    (ExecEvent::Approval(approval), _) => format!("waiting for `stockade approve {}`\n", approval.id),
                    (ExecEvent::Denied(denial), _) => {
                        self.listener.tell(TemplateEvent::Denied(denial.clone())).await;
                        denials.push(denial);
                        continue;
                    }
                    (ExecEvent::Exit(outcome), _) => return Ok(Ending(outcome, denials)),
                    (ExecEvent::Error { error }, _) => return Err(error),
                    _ => continue,
                };
                self.listener.tell(TemplateEvent::Log { text }).await;
            }
            Err(Error::internal("the command's status was lost"))
        };
        self.listener.attend(execute).await
    }
}

/// A tmpfs is a cache that is not kept.
fn mounts(project: &Name, caches: Vec<Cache>, empty: Vec<Bind>) -> Result<Vec<CacheMount>> {
    let refusal =
        || Error::invalid("its mounts cannot be made", format!("give up to {MAX_CACHES}, with ids below 65536"));
    let mut all: Vec<CacheMount> = Vec::new();
    for Cache { id, target, uid, gid, mode } in caches.into_iter().take(MAX_CACHES + 1) {
        let (uid, gid) = uid.try_into().ok().zip(gid.try_into().ok()).ok_or_else(refusal)?;
        // One would take the other's place.
        let id = if all.iter().any(|it| it.id.as_ref() == Some(&id)) { format!("{id} {target}") } else { id };
        all.push(CacheMount { project: project.clone(), id: Some(id), target, top: (uid, gid, mode) });
    }
    all.extend(empty.into_iter().map(|it| CacheMount {
        project: project.clone(),
        id: None,
        target: it.target,
        top: (0, 0, 0o1777),
    }));
    (all.len() <= MAX_CACHES).then_some(all).ok_or_else(refusal)
}

impl Ending {
    fn failure(&self, what: &str) -> Error {
        let Self(outcome, denials) = self;
        let hint = match denials.first() {
            _ if outcome.oom_killed => "it ran out of memory; raise --memory".into(),
            _ if outcome.disk_full => "its disk is full; raise --disk".into(),
            _ if outcome.pids_exhausted => "it ran out of processes; raise --pids".into(),
            Some(denial) => format!("the network refused {denial}"),
            None => "its output is in the build's log; the steps before it are cached".into(),
        };
        Error::new(Code::BuildFailed, format!("{what} exited with {}", outcome.exit_code), hint)
    }
}
