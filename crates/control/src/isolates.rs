//! An isolate is a sandbox like any other, for one call. This has how one is chosen, and how it ends.

use stockade_api::{Code, CreateSandbox, Error, ExecRequest, Limit, Limits, Result, SandboxId, State, Tier};
use stockade_store::{Ending, SandboxRecord};

use crate::create::{creation, policy_of};
use crate::job::language_of;
use crate::lifecycle::blueprint;
use crate::operation::Operation;
use crate::{Caller, Control};

/// What its record has in place of a template.
const NO_TEMPLATE: &str = "none";
/// All that WebAssembly can address.
const MAX_MEMORY_MIB: u64 = 4096;

impl Control {
    /// [`Control::decide`], for a run that has `code`.
    pub(crate) async fn decide_for_code(
        &self,
        caller: &Caller,
        request: CreateSandbox,
        exec: &ExecRequest,
    ) -> Result<SandboxRecord> {
        let of_machine = field_of_machine(&request, exec);
        if request.tier.map_or(of_machine.is_some(), |tier| tier != Tier::Isolate) {
            return self.decide(caller, request, true).await;
        }
        if let Some(field) = of_machine {
            let hint = "leave it out, or use the `container` tier";
            return Err(Error::new(Code::Unsupported, format!("`{field}` does not go with the `isolate` tier"), hint));
        }
        let granted = self.grant(caller, policy_of(&request)).await?;
        let (grant, tool) = (&granted.0, request.tool.as_ref());
        // An operator who has said what sandboxes are to be is not passed over by a default.
        let is_plain = grant.policies().all(|policy| !policy.shapes_machines());
        let mut usual = self.settings.default_tier.into_iter().chain(is_plain.then_some(Tier::Isolate));
        if grant.tier(request.tier.or_else(|| usual.find(|tier| grant.tier(Some(*tier), tool).is_ok())), tool)?
            != Tier::Isolate
        {
            return self.decide(caller, request, true).await;
        }
        self.worker.expect_isolate(language_of(exec));
        let request = CreateSandbox { template: Some(NO_TEMPLATE.into()), ..request };
        let mut record =
            self.outline_on(Tier::Isolate, caller, request, granted, self.settings.default_limits, true).await?;
        let Limits { cpus, memory_mib, disk_mib, .. } = record.limits;
        let memory_mib = memory_mib.min(MAX_MEMORY_MIB);
        record.limits = Limits { cpus: cpus.min(1.0), memory_mib, disk_mib: disk_mib.min(memory_mib), pids: 1 };
        Ok(record)
    }

    /// Until its call begins it is only a place on the worker, so one write does for its creation and that beginning.
    /// Nothing if it takes the usual steps, which also record a refusal.
    pub(crate) async fn create_isolate(
        &self,
        caller: &Caller,
        new: &SandboxRecord,
        call: &mut Operation,
    ) -> Result<Option<SandboxRecord>> {
        let is_plain = new.settings.follows.is_none() && new.name.is_none() && new.ends_at.is_none();
        if !is_plain
            || self.require_budget(new).await.is_err()
            || self.worker.create(blueprint(new)?, Default::default()).await.is_err()
        {
            return Ok(None);
        }
        let record = async {
            let mut operation = creation(caller, "create", new)?;
            let (intent, next) = (self.declare(&mut operation).await?, self.declare(call).await?);
            let running = SandboxRecord { state: State::Running, ..new.clone() };
            self.store.record_creation(running.clone(), intent, operation.ending("ok"), next).await?;
            self.observe(&operation, "ok");
            Ok(Some(running))
        };
        match record.await {
            Err(error) => self.worker.delete(&new.id).await.and(Err(error)),
            recorded => recorded,
        }
    }

    /// Records how its call ended, and deletes it.
    pub(crate) async fn end_isolate(
        &self,
        caller: &Caller,
        id: &SandboxId,
        mut call: Operation,
        outcome: String,
    ) -> Result<()> {
        let ending = self.ending(&mut call, outcome).await;
        let deleted = self.delete_isolate(caller, id, ending.clone()).await;
        if !matches!(deleted, Ok(true)) {
            self.record_ending(ending, call).await;
        }
        deleted.map(drop)
    }

    /// Nothing of it could outlast the server, so its steps need not be written one by one. Says whether it was still there.
    async fn delete_isolate(&self, caller: &Caller, id: &SandboxId, call: Ending) -> Result<bool> {
        let _held = self.locks.hold(id).await;
        let mut operation = Operation::new(caller, "delete", "")?.on(id);
        let (intent, reading) = (self.declare(&mut operation).await?, self.reading(id).await);
        self.approvals.withdraw_all(id);
        self.worker.delete(id).await?;
        let was_there = self.store.record_deletion(id.clone(), call, intent, reading, operation.ending("ok")).await?;
        if was_there {
            self.observe(&operation, "ok");
        }
        Ok(was_there)
    }
}

/// An isolate has one thread and counts its own memory, so it needs nothing of the host for the rest.
pub fn unenforced(limits: &Limits) -> Vec<Limit> {
    Vec::from_iter((limits.cpus < 1.0).then_some(Limit::Cpus))
}

pub fn only_for_code() -> Error {
    let hint = "use `stockade code` without a sandbox, a template or a workspace; or the `container` tier";
    Error::new(Code::Unsupported, "the `isolate` tier runs only Python or JavaScript code, for one call", hint)
}

fn field_of_machine(create: &CreateSandbox, exec: &ExecRequest) -> Option<&'static str> {
    let fields = [
        ("template", create.template.is_some()),
        ("workspace", create.workspace.is_some()),
        ("volumes", create.volumes.as_ref().is_some_and(|it| !it.is_empty())),
        ("public_ports", create.public_ports.as_ref().is_some_and(|it| !it.is_empty())),
        ("gpus", create.gpus.is_some_and(|count| count > 0)),
        ("user", exec.user.is_some()),
    ];
    fields.into_iter().find_map(|(field, is_given)| is_given.then_some(field))
}
