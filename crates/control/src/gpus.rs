//! Gives each GPU to one sandbox at a time. It keeps it while it is stopped, so that it can always wake.

use stockade_api::{Code, Error, Result, State};
use stockade_store::SandboxRecord;

use crate::{Caller, Control};

impl Control {
    pub(crate) fn check_gpus(&self, caller: &Caller, count: u32) -> Result<u32> {
        let offered = self.worker.offer().gpus.len();
        caller.require(count == 0 || caller.may_use_gpus, "use GPUs", "--allow-gpu")?;
        if count as usize > offered {
            let hint = "the operator lists them as `devices` under [gpus] in the server's configuration";
            return Err(Error::new(
                Code::Unsupported,
                format!("the number of GPUs that this server has to give is {offered}, not {count}"),
                hint,
            ));
        }
        Ok(count)
    }

    pub(crate) async fn free_gpus(&self) -> Result<Vec<&String>> {
        let offered = &self.worker.offer().gpus;
        let records =
            if offered.is_empty() { Vec::new() } else { self.store.on_worker(self.store.worker().into()).await? };
        let taken: Vec<String> =
            records.into_iter().filter(|it| it.state != State::Failed).flat_map(|it| it.settings.gpus).collect();
        Ok(offered.iter().filter(|name| !taken.contains(name)).collect())
    }

    /// For a sandbox that has just been recorded, or has come from another worker.
    pub(crate) async fn give_gpus(&self, mut record: SandboxRecord) -> Result<SandboxRecord> {
        let wanted = record.settings.gpu_count as usize;
        if wanted == 0 {
            return Ok(record);
        }
        let _turn = self.giving.lock().await;
        let free = self.free_gpus().await?;
        let Some(given) = free.get(..wanted) else {
            let message = format!("{} of the server's GPUs are free, and the sandbox needs {wanted}", free.len());
            return Err(Error::new(Code::GpuUnavailable, message, "retry later, or delete a sandbox that has one"));
        };
        record.settings.gpus = given.iter().copied().cloned().collect();
        self.store.set_settings(record.id.clone(), &record.settings).await.map(|()| record)
    }
}
