//! Carries out a Dockerfile, stage by stage. The worker remembers each step as soon as it is done.

use std::collections::BTreeMap;

use bytes::Bytes;
use futures_util::stream::{self, BoxStream, StreamExt};
use serde_json::{Value, json};
use stockade_api::{BuildRequest, Code, CreateSandbox, Error, HOST_TEMPLATE, InProject, Origin, Result, TemplateEvent};
use stockade_dockerfile::{Action, Source, Stage, State};
use stockade_policy::Grant;
use stockade_store::TemplateRecord;
use stockade_worker::{DEFAULT_PATH, Digest, Image, Made, Making, Place, Presets, Step, Taken};

use super::{Listener, Naming, check_name, startup};
use crate::operation::Operation;
use crate::{Caller, Control, validate};

/// Reading what a step wrote is no request, and must not be taken for idleness.
const IDLE_S: u64 = 24 * 3600;

pub(super) struct Build {
    pub control: Control,
    pub caller: Caller,
    pub listener: Listener,
    /// What each step's sandbox is asked for with, and the policy that this gave at the start.
    pub sandbox: CreateSandbox,
    pub grant: Grant,
    /// Settled at the end.
    pub images: Vec<Digest>,
    request: BuildRequest,
    stages: Vec<Stage>,
    /// By the stage's index.
    results: BTreeMap<usize, Layers>,
    templates: BTreeMap<String, Layers>,
}

/// An image's files, if it has any, and what it hands on.
type Layers = (Option<Digest>, State);

impl Control {
    /// For limits that a client sends whether or not its user asked for them.
    pub fn enforceable(&self, limits: stockade_api::LimitsRequest) -> stockade_api::LimitsRequest {
        let holds = |limit| !self.worker.offer().unenforced.contains(&limit);
        stockade_api::LimitsRequest {
            cpus: limits.cpus.filter(|_| holds(stockade_api::Limit::Cpus)),
            memory_mib: limits.memory_mib.filter(|_| holds(stockade_api::Limit::MemoryMib)),
            ..limits
        }
    }

    /// The build ends if the client leaves.
    pub async fn build_template(
        &self,
        caller: Caller,
        at: InProject,
        request: BuildRequest,
    ) -> Result<BoxStream<'static, TemplateEvent>> {
        let build = Build::prepare(self, caller.setting_templates(at)?, request).await?;
        Ok(Listener::to(|listener| build.carry_out(listener)))
    }
}

pub(super) fn presets(State { env, user, workdir, shell }: State) -> Presets {
    Presets { env, user, workdir, shell }
}

fn at(line: usize) -> impl Fn(Error) -> Error {
    move |error| Error { message: format!("Dockerfile line {line}: {}", error.message), ..error }
}

impl Build {
    pub async fn prepare(control: &Control, caller: Caller, request: BuildRequest) -> Result<Self> {
        check_name(&request.name).and(validate::env(&request.args))?;
        request.settings.iter().try_for_each(|settings| startup::check(&caller, settings))?;
        let stages = stockade_dockerfile::plan(&request.dockerfile, &request.args, request.target.as_deref())?;
        let sandbox = CreateSandbox {
            template: Some(request.name.clone()),
            labels: Some([("build".into(), format!("{:.200}", request.name))].into()),
            limits: request.limits,
            idle_s: Some(IDLE_S),
            policy: request.policy.clone(),
            allow: Some(request.allow.clone()),
            secrets: Some(request.secrets.clone()),
            ..CreateSandbox::default()
        };
        let grant = control.outline(&caller, sandbox.clone(), true).await?.settings.grant;
        if !grant.files().hidden.is_empty() {
            let hint = "build with a key and a policy that have no `hidden` under [files]";
            return Err(Error::new(Code::PolicyDenied, "the policy hides files, which a build could copy", hint));
        }
        let (control, (listener, images, results, templates)) = (control.clone(), Default::default());
        Ok(Self { control, caller, listener, sandbox, grant, images, request, stages, results, templates })
    }

    pub async fn carry_out(mut self, listener: Listener) -> Result<TemplateRecord> {
        let (control, name) = (self.control.clone(), self.request.name.clone());
        let operation = control.begin(Operation::new(&self.caller, "build_template", &name)?).await?;
        self.listener = listener;
        let built = self.all_stages().await;
        for image in &self.images {
            control.worker.images().settle(image).await;
        }
        let naming = Naming { settings: self.request.settings.unwrap_or_default(), ..Naming::new(name, Origin::Built) };
        let named = control.name_image(&self.caller, naming, built).await;
        control.conclude(operation, named).await
    }

    async fn all_stages(&mut self) -> Result<Image> {
        let mut last = Layers::default();
        for stage in std::mem::take(&mut self.stages) {
            let (line, text) = (stage.line, stage.text.clone());
            self.listener.tell(TemplateEvent::Step { line, text, cached: false }).await;
            let (mut image, mut state) = self.find(&stage.base).await.map_err(at(line))?;
            state.env.entry("PATH".into()).or_insert_with(|| DEFAULT_PATH.into());
            let (steps, state) = stage.steps(state)?;
            for step in steps {
                let (line, listener) = (step.line, self.listener.clone());
                listener.attend(async { Ok(()) }).await?;
                let made = self.take(image, step).await.map_err(at(line))?;
                self.images.push(made.id.clone());
                image = Some(made.id);
            }
            last = (image, state);
            self.results.insert(stage.index, last.clone());
        }
        self.control.worker.images().derive(last.0, presets(last.1), None).await
    }

    async fn find(&mut self, source: &Source) -> Result<Layers> {
        let name = match source {
            Source::Template(name) => name,
            Source::Stage(index) => return Ok(self.results.get(index).cloned().unwrap_or_default()),
            Source::Scratch | Source::Context => return Ok(Layers::default()),
        };
        if let Some(found) = self.templates.get(name) {
            return Ok(found.clone());
        }
        let (control, latest) = (self.control.clone(), format!("{name}:latest"));
        let find = |name| control.permitted_template(&self.caller, &self.grant, name, &self.listener);
        let found = match find(name).await {
            // As in Docker, since a Dockerfile was written for it.
            Err(error) if error.code == Code::UnknownTemplate && !stockade_api::names_an_image(name) => {
                find(&latest).await?
            }
            found => found?,
        };
        let hint = "start from an image, or from the built-in template `base`";
        let found =
            found.ok_or_else(|| Error::invalid(format!("nothing can be built from `{HOST_TEMPLATE}`"), hint))?;
        let (images, id): (_, Digest) = (control.worker.images(), found.content.parse().map_err(Error::internal)?);
        let Presets { env, user, workdir, shell } = images.presets(id.clone()).await?;
        let state = State { env, user, workdir, shell };
        // This gives the same image, and keeps it if its name is removed meanwhile.
        self.images.push(images.derive(Some(id.clone()), presets(state.clone()), None).await?.id);
        control.claims.end_use(&found.content);
        Ok(self.templates.entry(name.clone()).or_insert((Some(id), state)).clone())
    }

    pub fn step(&self, base: &Option<Digest>, inputs: Value) -> Step {
        let (project, is_fresh) = (self.caller.project.clone(), self.request.no_cache);
        Step { project, base: base.clone(), key: Digest::of(inputs.to_string()), is_fresh }
    }

    async fn take(&mut self, base: Option<Digest>, step: stockade_dockerfile::Step) -> Result<Image> {
        let announce = |cached| TemplateEvent::Step { line: step.line, text: step.text.clone(), cached };
        if matches!(step.action, Action::Run { .. }) {
            return self.run(base, step.action, announce).await;
        }
        let made = self.make(base, step.action).await?;
        self.listener.tell(announce(made.was_cached)).await;
        Ok(made.image)
    }

    /// For any step but a `RUN`.
    pub async fn make(&mut self, base: Option<Digest>, action: Action) -> Result<Made> {
        let (mut content, mut url) = (Bytes::new(), None);
        let (taken, destination, owner, mode) = match action {
            Action::Run { .. } => return Err(Error::internal("the step is a RUN")),
            Action::Copy { from: Source::Context, sources, unpacks, destination, owner, mode } => {
                let missing =
                    || Error::invalid("the build has no context to copy from", "upload one, and give it as `context`");
                let context = self.request.context.clone().ok_or_else(missing)?;
                (Taken::FromContext { context, sources, unpacks }, destination, owner, mode)
            }
            Action::Copy { from, sources, destination, owner, mode, .. } => {
                (Taken::FromImage { image: self.find(&from).await?.0, sources }, destination, owner, mode)
            }
            Action::Write { name, text, destination, owner, mode } => {
                content = text.into();
                (Taken::File { name, mode: 0o644, checksum: Some(Digest::of(&content)) }, destination, owner, mode)
            }
            Action::Fetch { url: from, checksum, destination, owner, mode } => {
                let checksum = checksum.map(|it| it.parse()).transpose().map_err(Error::internal)?;
                let name = file_name(url.insert(from)).into();
                (Taken::File { name, mode: 0o600, checksum }, destination, owner, mode)
            }
            Action::Folder { path, owner } => (Taken::Nothing, format!("{path}/"), owner, None),
        };
        // Only its content says whether a download without a checksum has changed.
        let is_known = !matches!(taken, Taken::File { checksum: None, .. });
        let making = Making { taken, place: Place { destination, owner, mode } };
        let (known, images) = (self.step(&base, json!(making)), self.control.worker.images());
        let recalled = if is_known { images.recall(known.clone()).await? } else { None };
        match (recalled, url) {
            (Some(image), _) => Ok(Made { image, was_cached: true }),
            (None, Some(url)) => self.download(url, |content| images.make(known, making, content)).await,
            (None, None) => images.make(known, making, stream::iter([Ok(content)]).boxed()).await,
        }
    }
}

fn file_name(url: &str) -> &str {
    let path = url.split(['?', '#']).next().unwrap_or_default().splitn(4, '/').nth(3).unwrap_or_default();
    path.rsplit('/').next().filter(|name| !["", ".", ".."].contains(name)).unwrap_or("download")
}
