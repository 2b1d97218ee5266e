use std::collections::BTreeSet;

use sha2::{Digest, Sha256};
use stockade_api::{
    Code, CreateSandbox, Error, HOST_TEMPLATE, Limits, OnIdle, PolicyRequest, Result, Sandbox, SandboxId, State, Tier,
    random_hex,
};
use stockade_policy::Grant;
use stockade_store::{Change, Following, Insertion, Replay, SandboxRecord, Settings, now};
use stockade_worker::Boundary;

use crate::lifecycle::{blueprint, deadline, to};
use crate::operation::Operation;
use crate::sandboxes::view;
use crate::templates::Listener;
use crate::{Caller, Control, isolates, validate};

impl Control {
    /// Returns once the sandbox is ready for a command.
    pub async fn create(
        &self,
        caller: Caller,
        request: CreateSandbox,
        idempotency_key: Option<String>,
    ) -> Result<Sandbox> {
        let replay = idempotency_key.map(|key| replay(key, &request)).transpose()?;
        let reuse = request.reuse == Some(true);
        let name = request.name.clone().filter(|_| reuse);
        let record = match (self.decide(&caller, request, false).await, name) {
            // The sandbox may have outlived its template, or be on another worker than a new one would.
            (Err(error), Some(name))
                if matches!(error.code, Code::UnknownTemplate | Code::PullFailed) || error.elsewhere.is_some() =>
            {
                let found = self.store.resolve(caller.project.clone(), name.to_string()).await.ok();
                let found = found.filter(|it| it.name == Some(name) && !it.settings.ephemeral).ok_or(error)?;
                return self.to_the_end(async move |control| control.reuse(&caller, found).await.map(view)).await;
            }
            (decided, _) => decided?,
        };
        self.to_the_end(async move |control| control.get_or_create(&caller, record, replay, reuse).await.map(view))
            .await
    }

    /// Checks the request, and gives the sandbox that it asks for.
    pub(crate) async fn decide(
        &self,
        caller: &Caller,
        request: CreateSandbox,
        ephemeral: bool,
    ) -> Result<SandboxRecord> {
        if let Some(snapshot) = self.snapshot_as_template(caller, request.template.as_deref()).await? {
            return self.outline_from(caller, request, snapshot, ephemeral).await;
        }
        let mut record = self.outline(caller, request, ephemeral).await?;
        // Last, since it may take a pull, which counts against none of the sandbox's times.
        let Settings { template, grant, ttl_s, .. } = &record.settings;
        let (image, ttl_s) = (self.permitted_template(caller, grant, template, &Listener::default()).await?, *ttl_s);
        record.settings.image = image;
        let created_at = now();
        Ok(SandboxRecord { created_at, idle_at: created_at + record.idle_ms, ends_at: deadline(ttl_s), ..record })
    }

    /// The same, without a look at its template.
    pub(crate) async fn outline(
        &self,
        caller: &Caller,
        request: CreateSandbox,
        ephemeral: bool,
    ) -> Result<SandboxRecord> {
        let granted = self.grant(caller, policy_of(&request)).await?;
        self.outline_under(caller, request, granted, self.settings.default_limits, ephemeral).await
    }

    /// The same with its policy decided, and these for the limits that nobody asks for.
    pub(crate) async fn outline_under(
        &self,
        caller: &Caller,
        request: CreateSandbox,
        granted: (Grant, Option<Following>),
        defaults: Limits,
        ephemeral: bool,
    ) -> Result<SandboxRecord> {
        let usual =
            self.settings.default_tier.filter(|tier| granted.0.tier(Some(*tier), request.tool.as_ref()).is_ok());
        match granted.0.tier(request.tier.or(usual), request.tool.as_ref())? {
            Tier::Isolate => Err(isolates::only_for_code()),
            tier => self.outline_on(tier, caller, request, granted, defaults, ephemeral).await,
        }
    }

    /// The same with its tier decided.
    pub(crate) async fn outline_on(
        &self,
        tier: Tier,
        caller: &Caller,
        request: CreateSandbox,
        (grant, follows): (Grant, Option<Following>),
        defaults: Limits,
        ephemeral: bool,
    ) -> Result<SandboxRecord> {
        let offer = self.require_open().map(|()| self.worker.offer())?;
        let template = request.template.unwrap_or_else(|| HOST_TEMPLATE.into());
        let Boundary { is_emulated: emulated, versions } =
            self.worker.check_tier(tier).await.map_err(Error::for_another_worker)?;
        if tier != Tier::Container && request.gpus.is_some_and(|count| count > 0) {
            return Err(Error::new(
                Code::Unsupported,
                format!("the `{tier}` tier has no GPUs"),
                "use the `container` tier",
            ));
        }
        if request.reuse == Some(true) && request.name.is_none() {
            return Err(Error::invalid("`reuse` needs a `name`", "give the name of the sandbox to get or make"));
        }

        let asked = grant.limits(request.limits.unwrap_or_default(), defaults)?;
        let limits = asked.or(defaults);
        validate::limits(&limits, &self.largest)?;
        let (unenforced, hint) = match tier {
            Tier::Isolate => {
                (isolates::unenforced(&limits), "an isolate has one whole core; use the `container` tier for less")
            }
            _ => (offer.unenforced.clone(), "leave the limit out, or see `stockade doctor` for how to enable it"),
        };
        if let Some(limit) = unenforced.iter().find(|limit| asked.asks_for(**limit)) {
            return Err(Error::new(Code::UnenforceableLimit, format!("this server cannot enforce `{limit}`"), hint));
        }
        let idle_s = request.idle_s.unwrap_or(self.settings.default_idle_s);
        validate::seconds("idle_s", idle_s as f64)?;
        let ttl_s = grant.ttl_s(request.ttl_s)?;
        ttl_s.iter().try_for_each(|&ttl_s| validate::seconds("ttl_s", ttl_s as f64))?;
        request.retention_s.iter().try_for_each(|&seconds| validate::seconds("retention_s", seconds as f64))?;
        let volumes = self.find_volumes(caller, request.volumes.unwrap_or_default()).await?;
        let (env, labels) = (request.env.unwrap_or_default(), request.labels.unwrap_or_default());
        validate::env(&env).and(validate::labels(&labels))?;

        let public_ports = BTreeSet::from_iter(request.public_ports.unwrap_or_default());
        public_ports.iter().try_for_each(|port| validate::port(*port).and(grant.port(*port, true)))?;

        let on_idle = request.on_idle.unwrap_or(if request.name.is_some() { OnIdle::Stop } else { OnIdle::Delete });
        let (created_at, idle_ms) = (now(), 1000 * idle_s as i64);
        Ok(SandboxRecord {
            id: SandboxId::random()?,
            project: caller.project.clone(),
            name: request.name,
            state: State::Creating,
            worker: self.store.worker().into(),
            generation: 0,
            limits,
            idle_ms,
            settings: Settings {
                tier,
                template,
                image: None,
                task: request.task,
                workspace: request.workspace,
                env,
                labels,
                unenforced,
                gpu_count: self.check_gpus(caller, request.gpus.unwrap_or(0)).map_err(Error::for_another_worker)?,
                gpus: Vec::new(),
                ttl_s,
                on_idle: if ephemeral { OnIdle::Delete } else { on_idle },
                retention_s: request.retention_s,
                volumes,
                parent: None,
                snapshot: None,
                ephemeral,
                public_ports: public_ports.into_iter().collect(),
                url_secret: Some(random_hex(32)?),
                grant,
                follows,
                lease: None,
                budget_reached: None,
                recovered: None,
                emulated,
                versions,
            },
            created_at,
            idle_at: created_at + idle_ms,
            ends_at: deadline(ttl_s),
            lapses_at: None,
            warn_at: None,
            failure: None,
            sent_bytes: 0,
            received_bytes: 0,
            copy: None,
            is_stored: false,
        })
    }

    pub(crate) async fn get_or_create(
        &self,
        caller: &Caller,
        new: SandboxRecord,
        replay: Option<Replay>,
        reuse: bool,
    ) -> Result<SandboxRecord> {
        let result = self.create_unless_there(caller, &new, replay, reuse).await;
        new.settings.image.inspect(|image| self.claims.end_use(&image.content));
        result
    }

    /// Makes the sandbox of a run, and begins the operation that it is for.
    pub(crate) async fn create_for(
        &self,
        caller: &Caller,
        new: SandboxRecord,
        first: Result<Operation>,
    ) -> Result<(Operation, SandboxRecord)> {
        let create = async {
            let mut first = first?.hiding(&new.settings.env).on(&new.id);
            if new.settings.tier == Tier::Isolate
                && let Some(record) = self.create_isolate(caller, &new, &mut first).await?
            {
                return Ok((first, record));
            }
            let created = self.try_create(caller, &new, None, Some(&mut first)).await?;
            created.map(|record| (first, record)).map_err(|_| name_taken(&new))
        };
        let created = create.await;
        new.settings.image.inspect(|image| self.claims.end_use(&image.content));
        created
    }

    pub(crate) async fn create_unless_there(
        &self,
        caller: &Caller,
        new: &SandboxRecord,
        replay: Option<Replay>,
        reuse: bool,
    ) -> Result<SandboxRecord> {
        loop {
            let existing = match self.try_create(caller, new, replay.clone(), None).await? {
                Ok(created) => return Ok(created),
                Err(Insertion::Repeated(same)) => same,
                Err(Insertion::NameTaken(named)) if reuse && !named.settings.ephemeral => named,
                Err(_) => return Err(name_taken(new)),
            };
            let existing = self.within_reach(existing)?;
            if existing.state == State::Failed {
                self.delete_by_id(caller, &existing.id).await?;
                continue;
            }
            match self.reuse(caller, existing).await {
                // It was deleted, or its creation failed, so this request makes it after all.
                Err(error) if error.code == Code::SandboxNotFound => {}
                result => return result,
            }
        }
    }

    async fn reuse(&self, caller: &Caller, existing: SandboxRecord) -> Result<SandboxRecord> {
        let existing = self.within_reach(existing)?;
        let operation = self.begin(Operation::new(caller, "reuse", "")?.on(&existing.id)).await?;
        let running = self.ensure_running(existing).await;
        self.conclude(operation, running)
            .await
            .map(|record| SandboxRecord { idle_at: now() + record.idle_ms, ..record })
    }

    /// Gives the running sandbox, or what stands in its way.
    async fn try_create(
        &self,
        caller: &Caller,
        new: &SandboxRecord,
        replay: Option<Replay>,
        first: Option<&mut Operation>,
    ) -> Result<std::result::Result<SandboxRecord, Insertion>> {
        let held = self.locks.hold(&new.id).await;
        let mut operation = creation(caller, "create", new)?;
        match self.store.insert_sandbox(new.clone(), replay, self.declare(&mut operation).await?).await? {
            Insertion::New => {}
            other => return Ok(Err(other)),
        }
        let created = async {
            self.require_budget(new).await?;
            // A stored policy that was set since `new` was decided has not found this sandbox.
            let new = &self.give_gpus(self.follow_policy(&held, new.clone()).await?).await?;
            if self.cluster.is_some() {
                Box::pin(self.fetch_volumes(new)).await?;
                if let Some(snapshot) = &new.settings.snapshot {
                    Box::pin(self.fetch_snapshot(snapshot, new)).await?;
                }
            }
            self.worker.create(blueprint(new)?, self.launch(new).await?).await?;
            let (ends_at, ending) = (deadline(new.settings.ttl_s), Some(operation.ending("ok")));
            let next = match first {
                Some(first) => {
                    first.began = std::time::Instant::now();
                    Some(self.declare(first).await?)
                }
                None => None,
            };
            self.change(&held, new, Change { ends_at, ending, next, ..to(State::Running, new) }).await
        };
        match created.await {
            Ok(running) => {
                self.observe(&operation, "ok");
                Ok(Ok(running))
            }
            Err(error) => {
                // The worker goes first, since it may be the store that is failing. What stays, the reaper removes.
                let _ = self.worker.delete(&new.id).await;
                let _ = self.destroy(&held).await;
                self.conclude(operation, Err(error.for_another_worker())).await
            }
        }
    }
}

/// Its record has all that the sandbox is made from, but for the values of its variables.
pub(crate) fn creation(caller: &Caller, kind: &'static str, new: &SandboxRecord) -> Result<Operation> {
    let it = &new.settings;
    Ok(Operation::new(caller, kind, &it.template)?.on(&new.id).hiding(&it.env).with(serde_json::json!({
            "name": new.name, "template": it.template, "template_digest": it.image.as_ref().map(|image| &image.digest),
            "tier": it.tier, "emulated": it.emulated.then_some(true), "limits": new.limits, "unenforced": it.unenforced, "gpus": Some(it.gpu_count).filter(|it| *it > 0),
            "labels": it.labels, "env": Vec::from_iter(it.env.keys()), "workspace": it.workspace, "parent": it.parent,
            "snapshot": it.snapshot, "volumes": Vec::from_iter(it.volumes.iter().map(|(_, mount)| mount)),
            "public_ports": it.public_ports, "versions": it.versions,
})))
}

pub(crate) fn policy_of(request: &CreateSandbox) -> PolicyRequest {
    let (allow, secrets) = (request.allow.clone().unwrap_or_default(), request.secrets.clone().unwrap_or_default());
    PolicyRequest { policy: request.policy.clone(), allow, secrets }
}

pub(crate) fn name_taken(new: &SandboxRecord) -> Error {
    let name = new.name.as_ref().map_or("", |name| name.as_str());
    let hint = "choose another name, delete that sandbox, or in a create, set `reuse` to get it";
    Error::new(Code::NameTaken, format!("a sandbox is named `{name}` already"), hint)
}

pub(crate) fn replay(key: String, request: &CreateSandbox) -> Result<Replay> {
    if !(1..=255).contains(&key.len()) {
        return Err(Error::invalid("the Idempotency-Key is empty or too long", "give 1 to 255 characters"));
    }
    let request = serde_json::to_vec(request).map_err(Error::internal)?;
    Ok(Replay { key, request_hash: hex::encode(Sha256::digest(request)) })
}
