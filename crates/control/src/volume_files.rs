//! A volume's files, for whoever has its token. They are reached through a sandbox that has nothing else in it, so the
//! host resolves none of their paths.

use stockade_api::{Code, CreateSandbox, Error, Limits, Name, Result, SandboxId, VolumeMount};
use stockade_store::ImageInUse;
use stockade_worker::Presets;

use crate::{Caller, Control, Files};

const CONTEXT: &str = "volume token";

/// Its sandbox is deleted when this is closed or dropped.
pub struct OpenVolume {
    control: Control,
    caller: Caller,
    sandbox: SandboxId,
    is_closed: bool,
}

impl OpenVolume {
    /// Where [`Self::files`] has the volume.
    pub const PATH: &str = "/volume";

    pub fn files(&self) -> Files {
        self.control.files(self.caller.clone(), self.sandbox.to_string()).privileged()
    }

    /// Once this returns, the volume can be deleted.
    pub async fn close(mut self) {
        let _ = self.delete().await;
    }

    fn delete(&mut self) -> tokio::task::JoinHandle<Result<()>> {
        let (control, caller, id) = (self.control.clone(), self.caller.clone(), self.sandbox.clone());
        self.is_closed = true;
        tokio::spawn(async move { control.delete_by_id(&caller, &id).await })
    }
}

impl Drop for OpenVolume {
    fn drop(&mut self) {
        if !self.is_closed {
            self.delete();
        }
    }
}

impl Control {
    /// It is good for as long as the volume lasts.
    pub async fn volume_token(&self, caller: &Caller, name: Name) -> Result<String> {
        let volume = self.store.volume(caller.project.clone(), name).await?;
        self.vault.seal(CONTEXT, format!("{} {}", volume.project, volume.id).as_bytes())
    }

    pub async fn open_volume(&self, name: Name, token: &str) -> Result<OpenVolume> {
        let refusal =
            || Error::new(Code::Unauthenticated, "the token is not this volume's", "connect to the volume again");
        let text =
            self.vault.open(CONTEXT, token).and_then(|bytes| String::from_utf8(bytes).ok()).ok_or_else(refusal)?;
        let (project, id) = text.split_once(' ').ok_or_else(refusal)?;
        let caller = Caller::visitor(project.parse().map_err(|_| refusal())?, "volume_token");
        let request = CreateSandbox {
            template: Some("scratch".into()),
            labels: Some([("volume".into(), name.to_string())].into()),
            volumes: Some(vec![VolumeMount { name, path: OpenVolume::PATH.into(), read_only: false }]),
            ..CreateSandbox::default()
        };
        let limits = Limits { cpus: 1.0, memory_mib: 256, disk_mib: 16, pids: 16 };
        let mut record = self.outline_under(&caller, request, Default::default(), limits, true).await?;
        if record.settings.volumes.iter().any(|(found, _)| found != id) {
            return Err(refusal());
        }
        self.to_the_end(async move |control| {
            // The ids of `user` in the built-in templates.
            let presets = Presets { user: Some("1000:1000".into()), ..Presets::default() };
            let image = control.worker.images().derive(None, presets, None).await?;
            let (content, digest) = (image.id.to_string(), image.digest.to_string());
            record.settings.image = Some(ImageInUse { content, digest, settings: Default::default() });
            let created = control.create_unless_there(&caller, &record, None, false).await;
            control.worker.images().settle(&image.id).await;
            Ok(OpenVolume { sandbox: created?.id, control, caller, is_closed: false })
        })
        .await
    }
}
