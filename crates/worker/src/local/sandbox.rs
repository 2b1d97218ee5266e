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

    /// What comes between the start of its machine and its first command.
    pub async fn launch(&self, launch: &Launch, library_folders: Option<&[String]>) -> Result<()> {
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
