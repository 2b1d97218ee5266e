//! A sandbox as its worker has it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use futures_util::{StreamExt, TryStreamExt};
use parking_lot::Mutex;
use stockade_api::{ExecEvent, Outcome, Result};
use stockade_runtime::WORKSPACE;
use tokio::sync::OwnedSemaphorePermit;

use super::instance::Instance;
use super::network::Network;
use super::startup;
use crate::guest::{Defaults, Guest};
use crate::images::Fitted;
use crate::interpreter::Interpreters;
use crate::template::{DEFAULT_USER, HostTemplate};
use crate::workspace::Layer;
use crate::{Blueprint, Events, Launch};

/// What it is made of. Holding these keeps them from being removed.
#[derive(Clone)]
pub struct Parts {
    pub image: Option<Arc<Fitted>>,
    pub workspace: Option<Layer>,
}

pub struct Sandbox {
    pub instance: Instance,
    /// Without its grant, which `network` keeps.
    pub blueprint: Blueprint,
    pub parts: Parts,
    pub defaults: Arc<Defaults>,
    /// Its place among the running sandboxes.
    pub slot: Mutex<Option<OwnedSemaphorePermit>>,
    pub network: Network,
    pub interpreters: Interpreters,
    /// It has been started again, and no result has said so yet.
    pub is_restarted: AtomicBool,
    pub is_paused: AtomicBool,
    /// Held while its disk is mounted, unmounted, replaced or read from outside, and while its reviews change.
    pub disk_turn: tokio::sync::Mutex<()>,
}

impl Parts {
    pub fn defaults(&self, host: &HostTemplate) -> Defaults {
        let workspace = self.workspace.as_ref().map(|_| format!("/{WORKSPACE}"));
        match self.image.as_deref() {
            Some(Fitted { env, user, workdir, .. }) => {
                Defaults { env: env.clone(), user: user.clone(), folder: workspace.or(workdir.clone()) }
            }
            None => Defaults { env: host.environment(), user: DEFAULT_USER.into(), folder: workspace },
        }
    }
}

impl Sandbox {
    pub fn guest(&self) -> Result<Guest> {
        Guest::new(self.blueprint.id.clone(), self.instance.link(), self.defaults.clone())
    }

    pub async fn set_paused(&self, is_paused: bool) -> Result<()> {
        let held = self.hold_still(is_paused, self.keep_memory()).await;
        self.is_paused.store(is_paused && held.is_ok(), Ordering::Relaxed);
        held
    }

    pub async fn stop(&self) -> Result<()> {
        self.network.close().await;
        if self.instance.has_own_kernel() {
            self.instance.set_frozen(false).await?;
        }
        if let Ok(guest) = self.guest() {
            guest.save().await;
        }
        let _turn = self.disk_turn.lock().await;
        self.is_paused.store(false, Ordering::Relaxed);
        *self.slot.lock() = None;
        self.instance.stop().await
    }

    /// Does `work` while nothing changes the disk.
    pub async fn while_still<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        self.while_stopped(work, true).await
    }

    /// The same, but a kernel of its own is left running, so that it can be saved.
    pub async fn while_quiet<T>(&self, work: impl Future<Output = Result<T>>) -> Result<T> {
        self.while_stopped(work, !self.instance.has_own_kernel()).await
    }

    async fn while_stopped<T>(&self, work: impl Future<Output = Result<T>>, freezes: bool) -> Result<T> {
        let _turn = self.disk_turn.lock().await;
        if self.is_paused.load(Ordering::Relaxed) || self.instance.link().is_none() {
            return work.await;
        }
        let still = if freezes { self.hold_still(true, async { Ok(()) }).await } else { self.tell(true).await };
        let done = match still {
            Ok(()) => work.await,
            Err(error) => Err(error),
        };
        self.hold_still(false, async { Ok(()) }).await.and(done)
    }

    /// Where the kernel holds the workload, an agent that is gone or does not answer is no obstacle.
    async fn tell(&self, is_still: bool) -> Result<()> {
        let (by_signal, guest) = (self.instance.pauses_by_signal(), self.guest().ok());
        let Some(guest) = guest.filter(|_| self.instance.link().is_some_and(|link| !link.is_closed())) else {
            return Ok(());
        };
        let is_needed = by_signal && !self.instance.has_own_kernel();
        guest.set_paused(is_still, by_signal).await.or_else(|error| if is_needed { Err(error) } else { Ok(()) })
    }

    /// `before_freezing` is done only on the way in. After a failure the workload goes on.
    async fn hold_still(&self, is_still: bool, before_freezing: impl Future<Output = Result<()>>) -> Result<()> {
        let held = async {
            self.tell(true).await?;
            before_freezing.await?;
            self.instance.set_frozen(true).await
        };
        let held = if is_still { held.await } else { Ok(()) };
        if is_still && held.is_ok() {
            return held;
        }
        held.and(self.discard_memory().await).and(self.instance.set_frozen(false).await).and(self.tell(false).await)
    }

    /// What comes between the start of its machine and its first command.
    pub async fn launch(&self, launch: &Launch, library_folders: Option<&[String]>) -> Result<()> {
        // Its processes were stopped when its memory was saved.
        if self.instance.is_resumed() {
            return self.tell(false).await;
        }
        let guest = self.guest()?;
        if let Some(folders) = library_folders {
            startup::link_libraries(&guest, folders).await;
        }
        startup::run(&guest, &launch.startup, &launch.env).await
    }

    pub fn tell_of_restart(&self, events: Events) -> Events {
        if !self.is_restarted.swap(false, Ordering::Relaxed) {
            return events;
        }
        let mark = |event| match event {
            ExecEvent::Exit(outcome) => ExecEvent::Exit(Outcome { restarted: true, ..outcome }),
            other => other,
        };
        events.map_ok(mark).boxed()
    }
}
