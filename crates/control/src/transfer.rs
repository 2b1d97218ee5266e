//! Exports a sandbox as one archive, and imports such an archive as a stopped sandbox.

use std::collections::BTreeMap;

use futures_util::{StreamExt, TryStreamExt, stream};
use serde::{Deserialize, Serialize};
use stockade_api::{Code, CreateSandbox, Error, HOST_TEMPLATE, ImportRequest, Limits, LimitsRequest, Name, OnIdle};
use stockade_api::{Result, Sandbox, State, TemplateSettings};
use stockade_store::{Change, ImageInUse, Insertion, SandboxRecord};
use stockade_worker::{ByteStream, Presets, Upload, first_part};

use crate::create::{creation, name_taken, policy_of};
use crate::lifecycle::{blueprint, to};
use crate::operation::Operation;
use crate::templates::{Listener, check_name, check_startup};
use crate::{Caller, Control};

const VERSION: u32 = 1;

/// The archive's first section. Nothing in it is trusted further than a create's request is.
#[derive(Serialize, Deserialize)]
struct Manifest {
    version: u32,
    name: Option<Name>,
    task: Option<Name>,
    template: String,
    /// Absent for the `host` template.
    image: Option<ImageManifest>,
    limits: Limits,
    env: BTreeMap<String, String>,
    labels: BTreeMap<String, String>,
    idle_s: u64,
    on_idle: OnIdle,
}

#[derive(Serialize, Deserialize)]
struct ImageManifest {
    digest: String,
    presets: Presets,
    startup: TemplateSettings,
}

/// Gives the archive back whole.
async fn read_manifest(mut archive: ByteStream) -> Result<(Manifest, ByteStream)> {
    #[derive(Deserialize)]
    struct Versioned {
        version: u32,
    }
    let bad = |why: &dyn std::fmt::Display| {
        Error::invalid(
            format!("cannot import the archive: {:.300}", why.to_string()),
            "give a whole, uncompressed one from `stockade export`",
        )
    };
    let mut start = Vec::new();
    loop {
        let Some(json) = first_part(&start).map_err(|error| bad(&error))? else {
            start.extend(archive.try_next().await?.ok_or_else(|| bad(&"it is cut off"))?);
            continue;
        };
        let Versioned { version } =
            serde_json::from_slice(json).map_err(|_| bad(&"it does not start with a sandbox's manifest"))?;
        if version > VERSION {
            let message = format!("the archive has format {version}; this Stockade reads up to {VERSION}");
            return Err(Error::new(Code::Unsupported, message, "upgrade this server"));
        }
        let manifest = serde_json::from_slice(json).map_err(|error| bad(&error))?;
        return Ok((manifest, stream::iter([Ok(start.into())]).chain(archive).boxed()));
    }
}

impl Control {
    /// It wakes nothing, and the sandbox may go on changing while the archive is read.
    pub async fn export(&self, caller: Caller, reference: String) -> Result<ByteStream> {
        self.to_the_end(async move |control| {
            let (operation, record) = control.begin_on(reference, Operation::new(&caller, "export", "")?).await?;
            let underway = control.underway(operation);
            let export = async {
                let held = control.locks.hold(&record.id).await;
                let manifest = control.manifest(control.present(&held).await?).await?;
                control.worker.export(&record.id, serde_json::to_vec(&manifest).map_err(Error::internal)?).await
            };
            underway.over_content(export.await).await
        })
        .await
    }

    async fn manifest(&self, SandboxRecord { name, limits, idle_ms, settings, .. }: SandboxRecord) -> Result<Manifest> {
        let mut image = None;
        if let Some(ImageInUse { content, digest, settings }) = settings.image {
            let presets = self.worker.images().presets(content.parse().map_err(Error::internal)?).await?;
            image = Some(ImageManifest { digest, presets, startup: TemplateSettings { pool: None, ..settings } });
        }
        let stockade_store::Settings { task, template, env, labels, on_idle, lease, .. } = settings;
        // A lease does not travel, and without it nothing would end the sandbox.
        let on_idle = lease.map_or(on_idle, |_| stockade_api::OnIdle::Stop);
        Ok(Manifest {
            version: VERSION,
            name,
            task,
            template,
            image,
            limits,
            env,
            labels,
            idle_s: idle_ms.unsigned_abs() / 1000,
            on_idle,
        })
    }

    pub async fn import(&self, caller: Caller, request: ImportRequest, archive: ByteStream) -> Result<Sandbox> {
        let (manifest, archive) = read_manifest(archive).await?;
        let (new, brought) = self.outline_import(&caller, request, manifest).await?;
        self.to_the_end(async move |control| {
            let held = control.locks.hold(&new.id).await;
            let mut operation = creation(&caller, "import", &new)?;
            let Insertion::New =
                control.store.insert_sandbox(new.clone(), None, control.declare(&mut operation).await?).await?
            else {
                return Err(name_taken(&new));
            };
            let mut underway = control.underway(operation);
            let archive = underway.hashing("content", archive);
            let import = async {
                let mut new = control.follow_policy(&held, new.clone()).await?;
                let quota_mib = control.store.quotas(caller.project.clone()).await?.disk_mib;
                let upload = Upload { project: caller.project, base: None, max_mib: new.limits.disk_mib, quota_mib };
                let (presets, startup) = brought.map(|image| (image.presets, image.startup)).unzip();
                let arrived = control.worker.import(blueprint(&new)?, presets, upload, archive).await?;
                if let Some((image, settings)) = arrived.image.zip(startup) {
                    new.settings.image =
                        Some(ImageInUse { content: image.id.to_string(), digest: image.digest.to_string(), settings });
                }
                new.settings.workspace = arrived.workspace;
                control.store.set_settings(new.id.clone(), &new.settings).await?;
                let stopped = control.change(&held, &new, Change { ends_at: None, ..to(State::Stopped, &new) }).await?;
                control.store.flush().await.and(control.put_away(&held).await).map(|()| stopped)
            };
            let imported = import.await;
            new.settings.image.iter().for_each(|image| control.claims.end_use(&image.content));
            if imported.is_err() {
                let _ = (control.worker.delete(&new.id).await, control.destroy(&held).await);
            }
            Ok(control.measured(underway.conclude(imported).await?).await)
        })
        .await
    }

    /// Also gives the archive's image, unless the project has the same under the same name.
    async fn outline_import(
        &self,
        caller: &Caller,
        request: ImportRequest,
        manifest: Manifest,
    ) -> Result<(SandboxRecord, Option<ImageManifest>)> {
        let template = if manifest.image.is_some() { manifest.template } else { HOST_TEMPLATE.into() };
        manifest.image.iter().try_for_each(|_| check_name(template.split('@').next().unwrap_or_default()))?;
        let create = CreateSandbox {
            template: Some(template.clone()),
            name: request.name.or(manifest.name),
            task: manifest.task,
            env: Some(manifest.env),
            labels: Some(manifest.labels),
            limits: Some(LimitsRequest { disk_mib: request.disk_mib, ..LimitsRequest::default() }),
            idle_s: Some(manifest.idle_s),
            on_idle: Some(if manifest.on_idle == OnIdle::Delete { OnIdle::Stop } else { manifest.on_idle }),
            policy: request.policy.map(|name| name.to_string()),
            ..CreateSandbox::default()
        };
        let (most, had) = (self.largest, manifest.limits);
        let defaults = Limits {
            cpus: had.cpus.min(most.cpus),
            memory_mib: had.memory_mib.min(most.memory_mib),
            disk_mib: had.disk_mib.min(most.disk_mib),
            pids: had.pids.min(most.pids),
        };
        let granted = self.grant(caller, policy_of(&create)).await?;
        let mut new = self.outline_under(caller, create, granted, defaults, false).await?;
        let (grant, known) =
            (&new.settings.grant, self.store.use_template(caller.project.clone(), template.clone()).await?);
        let Some(image) = manifest.image.filter(|image| known.is_none_or(|it| it.template.digest != image.digest))
        else {
            new.settings.image = self.permitted_template(caller, grant, &template, &Listener::default()).await?;
            return Ok((new, None));
        };
        caller.require(caller.may_set_templates, "bring an image that the project lacks", "--allow-set-templates")?;
        grant
            .template(&template)
            .and(grant.template_digest(&template, None))
            .and(grant.template_signature(&template, |_| false))?;
        check_startup(caller, &image.startup).map(|()| (new, Some(image)))
    }
}
