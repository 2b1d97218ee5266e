//! Hands each of control's calls to the part of the worker that it is for.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures_util::future::join_all;
use stockade_api::{
    Code, Error, Language, Name, Offsets, Outcome, Process, ProcessId, Result, SandboxId, TerminalSize, Tier, Workspace,
};
use stockade_egress::Overseer;
use stockade_policy::{Grant, Sources};

use super::isolate::{self, Interruption};
use super::pool::Pool;
use super::traffic::report_traffic;
use super::{LocalWorker, instance};
use crate::{Blueprint, Boundary, ByteStream, Cell, Command, Connection, Content, Events, FileRequest, ImageStore};
use crate::{Launch, Offer, Presence, Upload, Warm, Worker};

#[async_trait]
impl Worker for LocalWorker {
    fn offer(&self) -> &Offer {
        &self.offer
    }

    fn expect_isolate(&self, language: Language) {
        self.engines.alert(language);
    }

    fn expect_command(&self, project: &Name, id: &SandboxId) {
        // The way to a kernel of its own takes longer than what the hint could save.
        let sandbox = self.find(id).ok().filter(|it| it.blueprint.project == *project && !it.instance.has_own_kernel());
        if let Some(link) = sandbox.and_then(|it| it.instance.link()) {
            link.hint(&stockade_wire::Request::Expect);
        }
    }

    async fn check_tier(&self, tier: Tier) -> Result<Boundary> {
        let absent = |why: &str, hint: String| {
            Error::new(Code::Unsupported, format!("this server has no `{tier}` tier{why}"), hint)
        };
        let checked = match instance::kernel_of(tier) {
            Some(kernel) => self.factory.runtime.check(kernel),
            None if tier == Tier::Container => Ok(Boundary::of_host()),
            None => Some(isolate::diagnose(&self.factory.data_dir))
                .filter(|it| it.remedy.is_some())
                .map_or(Ok(Boundary::of_host()), Err),
        };
        match checked {
            Err(check) => Err(absent(&format!(": {}", check.detail), check.remedy.unwrap_or_default())),
            Ok(Boundary { is_emulated: true, .. }) if !self.allows_emulation => {
                let hint = "use `gvisor`, or a host with KVM; `serve --allow-emulation` is for tests, and no security boundary";
                Err(absent(": KVM does not work on its host", hint.into()))
            }
            Ok(boundary) => Ok(boundary),
        }
    }

    async fn rotate_authority(&self, pem: String) -> Result<()> {
        self.replace_authority(pem).await
    }

    async fn has_machine(&self, id: &SandboxId) -> bool {
        self.find(id).is_ok_and(|it| it.instance.link().is_some())
    }

    async fn carries_memory(&self, id: &SandboxId) -> bool {
        self.find(id).is_ok_and(|it| it.instance.is_resumed() || stockade_runtime::memory::exists(&it.instance.dir))
    }

    async fn reconcile(&self, keep: Vec<Blueprint>, overseer: Arc<dyn Overseer>) -> Result<Vec<(SandboxId, Presence)>> {
        self.adopt_all(keep, overseer).await
    }

    async fn create(&self, blueprint: Blueprint, launch: Launch) -> Result<()> {
        self.create_sandbox(blueprint, launch).await
    }

    async fn set_grant(&self, id: &SandboxId, grant: Grant) -> Result<()> {
        if let Some(isolate) = self.isolate(id) {
            isolate.network.adopt(grant);
            return Ok(());
        }
        let sandbox = self.find(id)?;
        sandbox.network.set_grant(&sandbox.instance, grant)
    }

    async fn package_sources(&self, group: &str) -> Result<Sources> {
        self.packages.sources(group).await
    }

    async fn set_paused(&self, id: &SandboxId, is_paused: bool) -> Result<()> {
        let sandbox = self.find(id)?;
        match sandbox.instance.link() {
            None if !is_paused && stockade_runtime::memory::exists(&sandbox.instance.dir) => {
                self.start(id, Launch::default()).await
            }
            _ => sandbox.set_paused(is_paused).await,
        }
    }

    async fn stop(&self, id: &SandboxId) -> Result<()> {
        if let Some(isolate) = self.isolate(id) {
            isolate.interrupt(Interruption::Stop);
            return Ok(());
        }
        let sandbox = self.find(id)?;
        sandbox.discard_memory().await?;
        sandbox.stop().await
    }

    async fn start(&self, id: &SandboxId, launch: Launch) -> Result<()> {
        self.start_again(id, launch).await
    }

    async fn delete(&self, id: &SandboxId) -> Result<()> {
        let isolate = self.isolates.lock().remove(id);
        if let Some(isolate) = isolate {
            isolate.interrupt(Interruption::Stop);
            isolate.network.close().await;
            isolate.language().into_iter().for_each(|language| self.engines.restock(language));
        }
        if let Ok(sandbox) = self.find(id) {
            sandbox.network.close().await;
            let _turn = sandbox.disk_turn.lock().await;
            sandbox.instance.remove().await?;
            // Someone may still hold the sandbox for a moment.
            *sandbox.slot.lock() = None;
            self.sandboxes.lock().remove(id);
        }
        Ok(())
    }

    async fn lost(&self) -> Vec<SandboxId> {
        if !stockade_runtime::link::Link::any_is_closed() {
            return Vec::new();
        }
        let sandboxes = self.sandboxes.lock();
        let lost = sandboxes.iter().filter(|(_, it)| it.instance.link().is_some_and(|link| link.is_closed()));
        lost.map(|(id, _)| id.clone()).collect()
    }

    async fn is_busy(&self, id: &SandboxId) -> bool {
        let Ok((guest, sandbox)) = self.find(id).and_then(|sandbox| Ok((sandbox.guest()?, sandbox))) else {
            return self.isolate(id).is_some();
        };
        guest.is_busy().await || sandbox.interpreters.has_call()
    }

    async fn usage(&self, id: &SandboxId) -> Result<crate::Usage> {
        self.guest(id)?.usage().await
    }

    async fn exec(&self, id: &SandboxId, command: Command) -> Result<Events> {
        let (sandbox, has_result) = (self.find(id)?, !command.detached);
        let start = sandbox.guest()?.exec(command, sandbox.defaults.env.clone(), None);
        let events = sandbox.network.tell_of_denials(start).await?;
        Ok(if has_result { sandbox.tell_of_restart(events) } else { events })
    }

    async fn evaluate(&self, id: &SandboxId, cell: Cell) -> Result<Events> {
        if let Some(isolate) = self.isolate(id) {
            let start = isolate.clone().evaluate(&self.engines, cell, self.factory.output.process_bytes);
            return isolate.network.tell_of_denials(start).await;
        }
        let sandbox = self.find(id)?;
        let start = sandbox.interpreters.evaluate(sandbox.guest()?, cell, sandbox.defaults.env.clone());
        let events = sandbox.network.tell_of_denials(start).await?;
        Ok(sandbox.tell_of_restart(events))
    }

    async fn attach(
        &self,
        id: &SandboxId,
        process: ProcessId,
        from: Offsets,
        until: Option<Offsets>,
    ) -> Result<Events> {
        self.guest(id)?.attach(process, from, until).await
    }

    async fn processes(&self, id: &SandboxId) -> Result<Vec<Process>> {
        self.guest(id)?.processes().await
    }

    async fn process(&self, id: &SandboxId, process: &str) -> Result<Process> {
        self.guest(id)?.process(process).await
    }

    async fn wait(&self, id: &SandboxId, process: &str) -> Result<Outcome> {
        self.guest(id)?.wait(process).await
    }

    async fn watch(&self, id: &SandboxId, process: &str) -> Result<Outcome> {
        self.guest(id)?.watch(process).await
    }

    async fn write_stdin(&self, id: &SandboxId, process: &str, input: ByteStream, close: bool) -> Result<()> {
        self.guest(id)?.write_stdin(process, input, close).await
    }

    async fn signal(&self, id: &SandboxId, process: &str, signal: i32) -> Result<()> {
        if let Some(isolate) = self.isolate(id) {
            isolate.interrupt(Interruption::Signal(signal));
            return Ok(());
        }
        self.guest(id)?.signal(process, signal).await
    }

    async fn resize(&self, id: &SandboxId, process: &str, size: TerminalSize) -> Result<()> {
        self.guest(id)?.resize(process, size).await
    }

    async fn file(&self, id: &SandboxId, request: FileRequest, input: Option<ByteStream>) -> Result<Content> {
        let sandbox = self.find(id)?;
        let input = input.map(|input| self.factory.metered(input, sandbox.blueprint.limits.disk_mib));
        sandbox.guest()?.file(request, input).await
    }

    async fn connect(&self, id: &SandboxId, port: u16, wait: Duration) -> Result<Box<dyn Connection>> {
        Ok(Box::new(self.guest(id)?.connect(port, wait).await?))
    }

    async fn add_workspace(&self, upload: Upload, archive: ByteStream) -> Result<Workspace> {
        self.provide_workspace(&upload.project, upload.base.as_ref()).await?;
        self.workspaces.clone().add(upload, archive).await
    }

    fn images(&self) -> &dyn ImageStore {
        self
    }

    async fn keep_warm(&self, wanted: Vec<Warm>) {
        let old: Vec<_> = self.warm.lock().extract_if(.., |(warm, _)| !wanted.contains(warm)).collect();
        join_all(old.iter().map(|(_, pool)| pool.drain())).await;
        for warm in wanted.into_iter().filter(|warm| self.warm.lock().iter().all(|(kept, _)| kept != warm)) {
            match self.fitted(&warm.image).await {
                Ok(image) => {
                    let (factory, image) = (self.factory.clone(), Some(image.into()));
                    let pool =
                        Pool::new(Tier::Container, factory, warm.size, self.pool_limits, image, warm.startup.clone());
                    pool.start();
                    self.warm.lock().push((warm, pool));
                }
                Err(error) => tracing::warn!(%error, "cannot keep a template warm"),
            }
        }
    }

    async fn shut_down(&self) {
        tokio::join!(self.pool.drain(), self.gvisor_pool.0.drain(), self.keep_warm(Vec::new()), self.mending.finish());
        report_traffic(&self.sandboxes, &self.isolates, true).await;
        // If someone has removed the data directory, no later server could find these.
        let stranded: Vec<_> = self.sandboxes.lock().values().filter(|it| !it.instance.exists()).cloned().collect();
        join_all(stranded.iter().map(|sandbox| sandbox.instance.remove())).await;
    }
}
