//! Decides whether a run's code goes to an isolate. That is a sandbox like any other, for one call.

use stockade_api::{Code, CreateSandbox, Error, ExecRequest, Limit, Limits, Result, Tier};
use stockade_store::SandboxRecord;

use crate::create::policy_of;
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
        match granted.0.tier(Some(Tier::Isolate), request.tool.as_ref()) {
            Err(_) if request.tier.is_none() => return self.decide(caller, request, true).await,
            allowed => allowed?,
        };
        let request = CreateSandbox { template: Some(NO_TEMPLATE.into()), ..request };
        let mut record =
            self.outline_on(Tier::Isolate, caller, request, granted, self.settings.default_limits, true).await?;
        let Limits { cpus, memory_mib, disk_mib, .. } = record.limits;
        let memory_mib = memory_mib.min(MAX_MEMORY_MIB);
        record.limits = Limits { cpus: cpus.min(1.0), memory_mib, disk_mib: disk_mib.min(memory_mib), pids: 1 };
        Ok(record)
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
