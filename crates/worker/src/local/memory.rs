//! Saves the memory of a sandbox that has a kernel of its own.

use std::io;
use std::path::{Path, PathBuf};

use stockade_api::{Error, Result};
use stockade_runtime::{Runtime, memory};

use super::sandbox::Sandbox;

impl Sandbox {
    /// Copies its disk to `to`, and its memory if it can. Says whether it did. The workload must stand still.
    pub async fn copy_to(&self, to: PathBuf, with_memory: bool) -> Result<bool> {
        let (dir, copy) = (self.instance.dir.clone(), to.clone());
        let copy_disk = move |runtime: &dyn Runtime| runtime.copy_disk(&dir, &copy);
        match with_memory && !memory::exists(&self.instance.dir) {
            true => self.save_memory(to, copy_disk).await,
            false => {
                let both = move |factory: &super::Factory, dir: &Path| {
                    Ok(copy_disk(&*factory.runtime).map(|()| with_memory)? && memory::copy(dir, &to)?)
                };
                self.instance
                    .with_factory(both)
                    .await?
                    .map_err(|error| Error::data_io("copy the sandbox's disk", &error))
            }
        }
    }

    /// So that a pause outlasts the host. One that cannot be saved is paused all the same.
    pub async fn keep_memory(&self) -> Result<()> {
        if self.instance.has_own_kernel() && !memory::exists(&self.instance.dir) {
            self.save_memory(self.instance.dir.clone(), |_| Ok(())).await?;
            let flushed = self.instance.with_factory(|factory, dir| factory.runtime.flush_running(dir)).await?;
            flushed.map_err(|error| Error::data_io("flush the paused sandbox", &error))?;
        }
        Ok(())
    }

    /// Comes before anything changes its disk.
    pub async fn discard_memory(&self) -> Result<()> {
        if !memory::exists(&self.instance.dir) {
            return Ok(());
        }
        self.instance
            .with_factory(|_, dir| memory::discard(dir))
            .await?
            .map_err(|error| Error::data_io("remove saved memory", &error))
    }

    async fn save_memory(
        &self,
        to: PathBuf,
        meanwhile: impl FnOnce(&dyn Runtime) -> io::Result<()> + Send + 'static,
    ) -> Result<bool> {
        let (saver, id) = (self.instance.of_machine(|machine| machine.nest()), self.blueprint.id.clone());
        let held = self.instance.of_machine(|machine| machine.counters()).map_or(0, |it| it.memory_bytes);
        let is_frozen = self.is_paused.load(std::sync::atomic::Ordering::Relaxed);
        let save = move |factory: &super::Factory, _: &Path| {
            let has_room = || crate::space::require(&factory.data_dir, held, factory.headroom).is_ok();
            let Some(saver) = saver.filter(|_| !is_frozen && has_room()) else {
                return meanwhile(&*factory.runtime).map(|()| false);
            };
            let obstacle = saver.save(&to, || meanwhile(&*factory.runtime))?;
            Ok(obstacle
                .inspect(|why| tracing::warn!(sandbox = id.as_str(), %why, "cannot save a sandbox's memory"))
                .is_none())
        };
        self.instance.with_factory(save).await?.map_err(|error| Error::data_io("copy the sandbox", &error))
    }
}
