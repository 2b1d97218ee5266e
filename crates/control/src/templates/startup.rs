//! A template's start and ready commands, and its warm pool.

use std::time::Duration;

use stockade_api::{
    Action, BUILT_IN_TEMPLATES, Code, Error, InProject, Name, Origin, Result, Template, TemplateSettings,
};
use stockade_policy::{Grant, Submitted};
use stockade_store::SandboxRecord;
use stockade_worker::{Launch, Startup, Warm};

use super::content;
use crate::operation::Operation;
use crate::{Caller, Control, job, validate};

const READY_TIMEOUT_S: u64 = 60;
const MAX_READY_TIMEOUT_S: u64 = 3600;
const MAX_COMMAND: usize = 16 * 1024;
const MAX_POOL: u32 = 256;

pub(crate) fn check(caller: &Caller, settings: &TemplateSettings) -> Result<()> {
    let TemplateSettings { start, ready, ready_timeout_s, pool } = settings;
    validate::strings("start", start).and(validate::strings("ready", ready))?;
    if start.iter().chain(ready).any(|text| text.len() > MAX_COMMAND) {
        return Err(Error::new(Code::TooLarge, "a start or ready command is over 16 KiB", "put it in a script"));
    } else if ready_timeout_s.is_some_and(|it| !(1..=MAX_READY_TIMEOUT_S).contains(&it)) || *pool > Some(MAX_POOL) {
        let hint = format!("give 1 to {MAX_READY_TIMEOUT_S} seconds, and a pool of up to {MAX_POOL}");
        return Err(Error::new(Code::InvalidLimit, "`ready_timeout_s` or `pool` is out of range", hint));
    }
    let own = Grant { ceilings: caller.ceiling()?.into_iter().collect(), ..Grant::default() };
    let mut verdicts =
        start.iter().chain(ready).filter(|text| !text.is_empty()).map(|text| own.command(&Submitted::shell(text)));
    if let Some(verdict) = verdicts.find(|verdict| verdict.action != Action::Allow) {
        let message = format!("the key's ceiling does not let this command run unasked: {}", verdict.reason());
        return Err(Error::new(Code::PolicyDenied, message, "give another, or ask the administrator to set it"));
    }
    // Its sandboxes count against no project's quota.
    pool.iter().try_for_each(|_| caller.require_admin("sets a template's pool"))
}

pub(super) fn changed(caller: &Caller, old: TemplateSettings, new: TemplateSettings) -> Result<TemplateSettings> {
    old.pool.iter().try_for_each(|_| caller.require_admin("changes a template that has a pool"))?;
    Ok(TemplateSettings {
        start: new.start.or(old.start).filter(|text| !text.trim().is_empty()),
        ready: new.ready.or(old.ready).filter(|text| !text.trim().is_empty()),
        ready_timeout_s: new.ready_timeout_s.or(old.ready_timeout_s),
        pool: new.pool.or(old.pool).filter(|size| *size > 0),
    })
}

fn startup(settings: &TemplateSettings) -> Startup {
    let timeout = Duration::from_secs(settings.ready_timeout_s.unwrap_or(READY_TIMEOUT_S));
    Startup { start: settings.start.clone(), ready: settings.ready.clone(), timeout }
}

impl Control {
    pub async fn change_template(
        &self,
        caller: Caller,
        at: InProject,
        name: String,
        settings: TemplateSettings,
    ) -> Result<Template> {
        let caller = check(&caller, &settings).and_then(|()| caller.setting_templates(at))?;
        self.to_the_end(async move |control| {
            let operation = control.begin(Operation::new(&caller, "change_template", format!("{name:.255}"))?).await?;
            let change = async {
                let _turn = control.naming.lock().await;
                let Some(mut record) = control.store.use_template(caller.project.clone(), name.clone()).await? else {
                    return Err(control.unknown_template(&caller, &name).await);
                };
                record.template.settings = changed(&caller, record.template.settings, settings)?;
                // Making room would lose its settings.
                if record.template.origin == Origin::Cached {
                    record.template.origin = Origin::Pulled;
                }
                control.store.set_template(record.clone()).await?;
                control.store.flush().await.and(control.keep_warm().await).map(|()| record.template)
            };
            control.conclude(operation, change.await).await
        })
        .await
    }

    /// Has the worker's pools match the templates. Two calls must not overlap.
    pub(crate) async fn keep_warm(&self) -> Result<()> {
        let mut pools: Vec<Warm> = Vec::new();
        for record in self.store.templates(None).await? {
            let Some(size) = record.template.settings.pool.map(|size| size as usize) else { continue };
            let (image, startup) = (content(&record)?, startup(&record.template.settings));
            let is_shared =
                record.project == Name::default_project() && BUILT_IN_TEMPLATES.contains(&&*record.template.name);
            let project = (!is_shared).then_some(record.project);
            match pools
                .iter_mut()
                .find(|same| same.project == project && same.image == image && same.startup == startup)
            {
                Some(same) => same.size += size,
                None => pools.push(Warm { project, image, startup, size }),
            }
        }
        self.worker.keep_warm(pools).await;
        Ok(())
    }

    pub(crate) async fn launch(&self, record: &SandboxRecord) -> Result<Launch> {
        let Some(image) = &record.settings.image else { return Ok(Launch::default()) };
        let placeholders = self.placeholders(record).await?;
        let needs_env = !(placeholders.is_empty() && record.settings.env.is_empty());
        Ok(Launch { startup: startup(&image.settings), env: job::variables(record, placeholders), needs_env })
    }
}
