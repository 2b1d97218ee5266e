//! Starts sandboxes, for the first time and again.

use std::sync::atomic::Ordering;

use stockade_api::{Code, Error, Result, SandboxId, Tier};

use super::instance::Fittings;
use super::isolate::Isolate;
use super::pool::Pool;
use super::sandbox::Parts;
use super::{LocalWorker, authority, reviews};
use crate::{Blueprint, Launch, Warm, Worker};

impl LocalWorker {
    pub(super) async fn create_sandbox(&self, mut blueprint: Blueprint, launch: Launch) -> Result<()> {
        let slot = self.admission.slot()?;
        self.factory.require_space()?;
        if blueprint.tier == Tier::Isolate {
            let network = self.network(&mut blueprint)?;
            let isolate = Isolate::new(blueprint.id.clone(), blueprint.limits, network, slot);
            self.isolates.lock().insert(blueprint.id, isolate.into());
            return Ok(());
        }
        self.provide_workspace(&blueprint.project, blueprint.workspace.as_ref()).await?;
        let workspace = self.layer(&blueprint)?;
        if let Some(layer) = workspace.as_ref().filter(|layer| layer.size_bytes >> 20 >= blueprint.limits.disk_mib) {
            let (size, disk) = (layer.size_bytes >> 20, blueprint.limits.disk_mib);
            let message = format!("the workspace takes {size} MiB, and the sandbox's disk is limited to {disk} MiB");
            return Err(Error::new(Code::TooLarge, message, "raise `disk_mib`, or leave files out with .gitignore"));
        }
        let trust_turn = self.trust_turn.read().await;
        let parts = Parts { image: self.image(&blueprint).await?, workspace };
        let (id, edits) = (blueprint.id.clone(), self.gpus.edits(&blueprint.gpus)?);
        let fittings = Fittings::new(&parts, &blueprint.grant, edits.additions)
            .with_volumes(&blueprint.volumes)
            .on(blueprint.tier);
        let network = self.network(&mut blueprint)?;
        let warm =
            match self.pool_for(&blueprint, &launch).filter(|_| fittings.is_empty() && blueprint.snapshot.is_none()) {
                Some(pool) => pool.take(&blueprint.limits).await,
                None => None,
            };
        let is_warm = warm.is_some();
        let instance = match warm {
            Some(instance) => instance,
            None => {
                let _turn = self.admission.turn().await?;
                let instance = match &blueprint.snapshot {
                    Some(snapshot) => self.instance_from(snapshot).await?,
                    None => self.factory.blank()?,
                };
                instance.start_or_discard(blueprint.limits, fittings).await?
            }
        };

        if let Err(error) = network.open(&instance).and_then(|()| instance.assign(&blueprint.id)) {
            instance.discard().await;
            return Err(error);
        }
        if blueprint.tier == Tier::Gvisor && blueprint.image.is_none() {
            self.gvisor_pool.1.call_once(|| self.gvisor_pool.0.start());
        }
        self.insert(instance, network, blueprint, parts, Some(slot));
        drop(trust_turn);
        if !is_warm && let Err(error) = self.find(&id)?.launch(&launch, edits.library_folders.as_deref()).await {
            return self.delete(&id).await.and(Err(error));
        }
        Ok(())
    }

    pub(super) async fn start_again(&self, id: &SandboxId, launch: Launch) -> Result<()> {
        // A stop that failed may have left it running.
        self.find(id)?.stop().await?;
        self.check_tier(self.find(id)?.blueprint.tier).await?;
        let sandbox = self.find(id)?;
        let trust_turn = self.trust_turn.read().await;
        let (slot, turn) = (self.admission.slot()?, self.admission.turn().await?);
        authority::unpin(&sandbox.instance.dir)?;
        sandbox.network.egress.set_authority(self.authority.lock().clone());
        let parts = Parts { image: self.image(&sandbox.blueprint).await?, workspace: self.layer(&sandbox.blueprint)? };
        let edits = self.gpus.edits(&sandbox.blueprint.gpus)?;
        let fittings = Fittings::new(&parts, &sandbox.network.grant.lock(), edits.additions)
            .with_volumes(&sandbox.blueprint.volumes)
            .on(sandbox.blueprint.tier);
        let disk_turn = sandbox.disk_turn.lock().await;
        reviews::forget_stamp(&sandbox.instance.dir)?;
        let started = sandbox.instance.start(sandbox.blueprint.limits, fittings).await;
        if let Err(error) = started.and_then(|()| sandbox.network.open(&sandbox.instance)) {
            sandbox.instance.stop().await?;
            return Err(error);
        }
        sandbox.instance.limit_growth_at_first();
        *sandbox.slot.lock() = Some(slot);
        sandbox.is_restarted.store(!sandbox.instance.is_resumed(), Ordering::Relaxed);
        drop((turn, disk_turn, trust_turn));
        if let Err(error) = sandbox.launch(&launch, edits.library_folders.as_deref()).await {
            tracing::warn!(sandbox = id.as_str(), code = ?error.code, "a sandbox has woken, and is not ready");
        }
        Ok(())
    }

    fn pool_for(&self, blueprint: &Blueprint, launch: &Launch) -> Option<Pool> {
        let image = match (blueprint.tier, &blueprint.image) {
            (Tier::Container, Some(image)) => image,
            (Tier::Container, None) => return Some(self.pool.clone()),
            (Tier::Gvisor, None) => return Some(self.gvisor_pool.0.clone()),
            _ => return None,
        };
        let fits = |it: &Warm| {
            it.image == *image
                && it.project.as_ref().is_none_or(|own| *own == blueprint.project)
                && it.startup == launch.startup
                && !(launch.needs_env && it.startup.start.is_some())
        };
        self.warm.lock().iter().find(|(warm, _)| fits(warm)).map(|(_, pool)| pool.clone())
    }
}
