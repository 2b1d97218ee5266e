//! Budgets: setting them, refusing work beyond them, and stopping what reaches one.

use serde_json::json;
use stockade_api::{Budget, BudgetLimits, BudgetScope, BudgetSetter, BudgetUse, Code, Error, InProject, Name, OnIdle};
use stockade_api::{Page, Result, SandboxId, State};
use stockade_policy::Policy;
use stockade_store::{BudgetKey, BudgetRecord, Measure, SandboxRecord, now};

use crate::lifecycle::to;
use crate::locks::Held;
use crate::operation::Operation;
use crate::{Caller, Control};

/// Beyond a budget, a sandbox is stopped again so long after its last request.
const AWAKE_FOR_FILES_MS: i64 = 10_000;

impl Control {
    /// In place of the last that the same kind of key set.
    pub async fn set_budget(
        &self,
        caller: Caller,
        at: InProject,
        scope: BudgetScope,
        name: String,
        limits: BudgetLimits,
    ) -> Result<Budget> {
        let refuse = |message: &str, hint: &str| Err(Error::new(Code::InvalidLimit, message, hint));
        if limits == BudgetLimits::default() {
            return refuse("the budget has no limit", "give `spend_usd`, `tokens`, `commands` or `sandboxes`");
        } else if limits.spend_usd.is_some_and(|usd| !(0.0..1e12).contains(&usd)) {
            return refuse("`spend_usd` is out of range", "give 0 or more US dollars");
        } else if limits.sandboxes.is_some() && scope == BudgetScope::Sandbox {
            return refuse("`sandboxes` does not go with one sandbox's budget", "set it for a task or a project");
        }
        self.require_rates(limits.spend_usd.is_some())?;
        let (operation, key) = self.on_budget(caller, at, scope, name, "set_budget").await?;
        self.to_the_end(async move |control| {
            let operation = control.begin(operation.with(json!({ "limits": limits }))).await?;
            control.conclude(operation, control.store.set_budget(key.clone(), limits).await).await?;
            control.store.flush().await?;
            let mut all = control.budgets_of(Some(key.project)).await?.into_iter();
            all.find(|it| (it.scope, &it.name, it.set_by) == (key.scope, &key.name, key.set_by)).ok_or_else(not_found)
        })
        .await
    }

    pub async fn delete_budget(&self, caller: Caller, at: InProject, scope: BudgetScope, name: String) -> Result<()> {
        let (operation, key) = self.on_budget(caller, at, scope, name, "delete_budget").await?;
        self.to_the_end(async move |control| {
            let operation = control.begin(operation).await?;
            let deleted = control.store.delete_budget(key).await;
            control.conclude(operation, deleted.and_then(|was| was.then_some(()).ok_or_else(not_found))).await?;
            control.store.flush().await
        })
        .await
    }

    pub async fn list_budgets(&self, caller: Caller, at: InProject) -> Result<Page<Budget>> {
        Ok(Page { items: self.budgets_of(caller.sees(at.project)?).await?, next: None })
    }

    async fn on_budget(
        &self,
        caller: Caller,
        at: InProject,
        scope: BudgetScope,
        name: String,
        kind: &'static str,
    ) -> Result<(Operation, BudgetKey)> {
        let as_name = || name.parse::<Name>().map_err(|why| Error::invalid(why, format!("give the {scope}'s name")));
        let caller =
            caller.within(if scope == BudgetScope::Project { InProject { project: Some(as_name()?) } } else { at })?;
        let sandbox = match scope {
            BudgetScope::Sandbox => Some(self.store.resolve(caller.project.clone(), name.clone()).await?.id),
            _ => as_name().map(|_| None)?,
        };
        let name = sandbox.as_ref().map_or(name, SandboxId::to_string);
        let mut operation = Operation::new(&caller, kind, format!("{scope} {name}"))?.aside();
        operation.intent.sandbox = sandbox;
        let set_by = if caller.is_admin { BudgetSetter::Admin } else { BudgetSetter::Project };
        Ok((operation, BudgetKey { project: caller.project, scope, name, set_by }))
    }

    async fn budgets_of(&self, project: Option<Name>) -> Result<Vec<Budget>> {
        let view = |(record, sandboxes): (BudgetRecord, u64)| {
            let (used, limits) = (BudgetUse { sandboxes, ..self.used(&record) }, record.limits);
            let counts = [("commands", limits.commands, used.commands), ("sandboxes", limits.sandboxes, sandboxes)];
            let full = counts
                .into_iter()
                .find_map(|(key, most, used)| Some(format!("`{key}` allows {}", most.filter(|most| used >= *most)?)));
            let (reached, BudgetKey { project, scope, name, set_by }) = (self.reached(&record).or(full), record.key);
            Budget { project, scope, name, set_by, limits, used, reached }
        };
        Ok(self.store.budgets(project).await?.into_iter().map(view).collect())
    }

    fn used(&self, BudgetRecord { usage, outside_usd, .. }: &BudgetRecord) -> BudgetUse {
        let spend_usd = self.settings.rates.total_usd(usage) + outside_usd;
        BudgetUse { spend_usd, tokens: usage.all_tokens(), commands: usage.commands, sandboxes: 0 }
    }

    /// Which of the limits that stop work is reached. One on spend that cannot be judged is.
    fn reached(&self, budget: &BudgetRecord) -> Option<String> {
        let (used, rates) = (self.used(budget), &self.settings.rates);
        if let Some(most) = budget.limits.tokens.filter(|most| used.tokens >= *most) {
            return Some(format!("`tokens` allows {most}, and {} are used", used.tokens));
        }
        let most = budget.limits.spend_usd?;
        match rates.unpriced(&budget.usage).next() {
            _ if rates.is_empty() => Some("`spend_usd` cannot be applied, since the server has no [rates]".into()),
            Some(model) => {
                Some(format!("`spend_usd` cannot be applied, since the server's [rates] lack the model `{model}`"))
            }
            None => (used.spend_usd >= most)
                .then(|| format!("`spend_usd` allows {most}, and {:.4} is spent", used.spend_usd)),
        }
    }

    fn require_within(&self, budgets: &[BudgetRecord]) -> Result<()> {
        budgets.iter().find_map(|it| Some(it.key.reached(&self.reached(it)?))).map_or(Ok(()), Err)
    }

    fn require_rates(&self, limits_spending: bool) -> Result<()> {
        if limits_spending && self.settings.rates.is_empty() {
            let hint = "put [rates] in the server's configuration, or limit `tokens`, `commands` or `ttl`";
            return Err(Error::new(
                Code::UnenforceableLimit,
                "this server has no rate card, so it cannot enforce `spend_usd`",
                hint,
            ));
        }
        Ok(())
    }

    pub(crate) fn require_enforceable(&self, policy: &Policy) -> Result<()> {
        self.require_rates(policy.limits_spending())
    }

    pub(crate) async fn require_budget(&self, record: &SandboxRecord) -> Result<()> {
        self.require_within(&self.store.budgets_over(record.into()).await?)
    }

    /// Counts a command that is about to start.
    pub(crate) async fn afford_command(&self, caller: &Caller, record: &SandboxRecord) -> Result<()> {
        let budgets = self.store.budgets_over(record.into()).await?;
        self.require_within(&budgets)?;
        if !budgets.is_empty() && !caller.is_policy {
            // A wake may send the request to another worker, which would count it again.
            if self.cluster.is_some() {
                self.ensure_running_for(caller, record.clone()).await?;
            }
            self.store.count_command(record.into()).await?;
        }
        Ok(())
    }

    /// Wakes a sandbox for a command. A budget may have been reached while that waited.
    pub(crate) async fn wake_for_work(&self, caller: &Caller, record: SandboxRecord) -> Result<SandboxRecord> {
        let record = self.ensure_running_for(caller, record).await?;
        if record.settings.budget_reached.is_none() {
            return Ok(record);
        }
        let lifted = self.lift_halt(&self.locks.hold(&record.id).await).await?;
        self.ensure_running_for(caller, lifted).await
    }

    /// For a sandbox that is about to be given work. If it was woken only for its files, its start command has not run.
    pub(crate) async fn lift_halt(&self, held: &Held<'_>) -> Result<SandboxRecord> {
        let mut record = self.current(held).await?;
        self.require_budget(&record).await?;
        if record.settings.budget_reached.take().is_none() {
            return Ok(record);
        }
        self.store.set_settings(record.id.clone(), &record.settings).await?;
        let has_start = record.settings.image.as_ref().is_some_and(|image| image.settings.start.is_some());
        if has_start { self.enter_state(held, State::Stopped).await } else { Ok(record) }
    }

    /// Notes in a sandbox's settings whether a budget keeps it from work, and gives the error that says which.
    pub(crate) async fn note_budget(&self, _: &Held<'_>, record: &mut SandboxRecord) -> Result<Option<Error>> {
        let (reached, settings) =
            (self.require_within(&self.store.budgets_over((&*record).into()).await?).err(), &mut record.settings);
        if reached.is_some() || settings.budget_reached.is_some() {
            settings.budget_reached = reached.as_ref().map(|error| error.message.clone());
            if settings.on_idle == OnIdle::Delete && !settings.ephemeral {
                settings.on_idle = OnIdle::Stop;
            }
            self.store.set_settings(record.id.clone(), settings).await?;
        }
        Ok(reached)
    }

    /// Writes measures down, and has the sandboxes stopped that are then beyond a budget.
    pub(crate) async fn charge(&self, measures: Vec<(SandboxId, Option<Measure>)>) -> Result<()> {
        for (id, _) in self.store.meter(measures).await?.into_iter().filter(|(_, it)| self.require_within(it).is_err())
        {
            let (control, is_new) = (self.clone(), self.halting.lock().insert(id.clone()));
            let halt = async move {
                if let Err(error) = control.halt(&control.locks.hold(&id).await).await {
                    tracing::error!(sandbox = id.as_str(), %error, "cannot stop a sandbox at its budget");
                }
                control.halting.lock().remove(&id);
            };
            is_new.then(|| tokio::spawn(halt));
        }
        Ok(())
    }

    /// Until its turn to be stopped has come, nothing more leaves it.
    pub(crate) fn is_halting(&self, id: &SandboxId) -> bool {
        self.halting.lock().contains(id)
    }

    /// Whether it has been woken for its files, and is being used for nothing else.
    async fn serves_files(&self, record: &SandboxRecord) -> bool {
        record.settings.budget_reached.is_some()
            && (now() - (record.idle_at - record.idle_ms) < AWAKE_FOR_FILES_MS || self.worker.is_busy(&record.id).await)
            && self.worker.processes(&record.id).await.is_ok_and(|all| all.iter().all(|it| it.outcome.is_some()))
    }

    async fn halt(&self, held: &Held<'_>) -> Result<()> {
        let is_awake = |it: &SandboxRecord| matches!(it.state, State::Running | State::Paused) && self.owns(it);
        let Some(record) = self.store.sandbox(held.id.clone()).await?.filter(is_awake) else { return Ok(()) };
        let Err(reached) = self.require_budget(&record).await else { return Ok(()) };
        if self.serves_files(&record).await {
            return Ok(());
        }
        let operation = Operation::new(&Caller::system(record.project.clone()), "budget", State::Stopped)?;
        let operation = self.begin(operation.on(&held.id).with(json!({ "reason": reached.message }))).await?;
        let stop = async {
            let mut stopped = self.change(held, &record, to(State::Stopped, &record)).await?;
            let noted = self.note_budget(held, &mut stopped).await;
            self.carry_out(held, State::Stopped).await.and(noted)
        };
        self.conclude(operation, stop.await.map(drop)).await
    }

    /// The error for a command whose sandbox a budget has stopped, if that is so. With `keep`, it outlives its `run`.
    pub(crate) async fn explain_halt(&self, id: &SandboxId, keep: bool) -> Option<Error> {
        let held = self.locks.hold(id).await;
        if self.is_halting(id) {
            self.halt(&held).await.ok()?;
        }
        let mut record = self.current(&held).await.ok().filter(|it| it.settings.budget_reached.is_some())?;
        record.settings.ephemeral &= !keep;
        let reached = self.note_budget(&held, &mut record).await.ok()??;
        Some(Error { message: format!("{}; sandbox {id} was stopped", reached.message), ..reached })
    }
}

fn not_found() -> Error {
    let hint =
        "`stockade budget ls` shows them; only the administrator removes the administrator's, and nobody a policy's";
    Error::new(Code::NotFound, "there is no such budget that this key may change", hint)
}
