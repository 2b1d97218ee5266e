//! One client's sandbox, from the first call that needs it to the session's end.

use stockade_api::{Code, CreateSandbox, Error, OnIdle, Result, SandboxId, SnapshotId};
use stockade_client::{Client, Folder};
use tokio::sync::Mutex;

/// How long an unnamed sandbox is kept once it has stopped, in case nothing lives to delete it.
const RETENTION_S: u64 = 24 * 3600;

pub struct Plan {
    pub create: CreateSandbox,
    /// Uploaded by the first call, as its workspace.
    pub folder: Option<Folder>,
}

pub struct Session {
    pub client: Client,
    plan: Plan,
    state: std::sync::Arc<Mutex<State>>,
    pub snapshots: Mutex<Vec<SnapshotId>>,
}

#[derive(Default)]
struct State {
    sandbox: Option<SandboxId>,
    is_closed: bool,
}

impl Session {
    pub fn new(client: Client, plan: Plan) -> Self {
        Self { client, plan, state: Default::default(), snapshots: Mutex::default() }
    }

    pub async fn sandbox(&self) -> Result<String> {
        let mut state = self.state.clone().lock_owned().await;
        match &state.sandbox {
            _ if state.is_closed => return Err(Error::invalid("the session is closed", "connect again")),
            Some(id) => return Ok(id.to_string()),
            None => {}
        }
        let mut request = self.plan.create.clone();
        if let Some(folder) = &self.plan.folder {
            request.workspace = Some(self.client.upload(folder).await?);
        }
        // A person may think for a long time between two calls.
        request.on_idle = request.on_idle.or(Some(OnIdle::Stop));
        request.retention_s = request.retention_s.or(request.name.is_none().then_some(RETENTION_S));
        request.reuse = Some(request.name.is_some());
        let client = self.client.clone();
        // A call that is cancelled must not leave a sandbox that the session does not know of.
        let create =
            tokio::spawn(async move { Ok(state.sandbox.insert(client.create(&request).await?.id).to_string()) });
        create.await.map_err(Error::internal)?
    }

    /// After an error that says it is gone, so that the next call makes another.
    pub async fn forget_if_gone(&self) {
        let mut state = self.state.lock().await;
        if let Some(id) = &state.sandbox
            && self.client.get(id.as_str()).await.is_err_and(|error| error.code == Code::SandboxNotFound)
        {
            state.sandbox = None;
        }
    }

    /// Gives the sandbox if it is kept because it awaits review, or a budget has stopped it. A named one is kept anyway.
    pub async fn close(&self) -> Result<Option<SandboxId>> {
        let mut state = self.state.lock().await;
        state.is_closed = true;
        for snapshot in self.snapshots.lock().await.drain(..) {
            let _ = self.client.delete_snapshot(snapshot.as_str()).await;
        }
        let Some(id) = state.sandbox.take() else { return Ok(None) };
        let ended = if self.plan.create.name.is_some() { Ok(false) } else { self.end(id.as_str()).await };
        match ended {
            Err(error) if error.code == Code::SandboxNotFound => Ok(None),
            ended => Ok(ended?.then_some(id)),
        }
    }

    /// Says whether it is kept.
    async fn end(&self, id: &str) -> Result<bool> {
        if self.plan.folder.is_some() || self.plan.create.workspace.is_some() {
            // Stopping first lets nothing be written between the look and the deletion.
            self.client.change_state(id, "stop").await?;
            if self.client.get(id).await?.awaits_review {
                return Ok(true);
            }
        }
        if self.client.get(id).await?.budget_reached.is_some() {
            return Ok(true);
        }
        self.client.delete(id).await.map(|()| false)
    }
}
