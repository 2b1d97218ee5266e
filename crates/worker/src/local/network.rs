//! One sandbox's policy, and its way out.

use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use stockade_api::{Code, Error, ExecEvent, Result};
use stockade_egress::{Egress, Gateway, Owner, Surroundings};
use stockade_policy::{Grant, Rules};

use super::instance::Instance;
use crate::{Blueprint, Events};

pub struct Network {
    pub egress: Arc<Egress>,
    pub grant: Mutex<Grant>,
    /// While the sandbox runs, if the host can give it one.
    gateway: Mutex<Option<Gateway>>,
}

impl Network {
    pub fn new(blueprint: &mut Blueprint, around: Surroundings) -> Self {
        let (owner, grant) = (
            Owner { project: blueprint.project.clone(), sandbox: blueprint.id.clone() },
            std::mem::take(&mut blueprint.grant),
        );
        let egress = Egress::new(owner, Rules::new(&grant), blueprint.traffic, around);
        Self { egress, grant: grant.into(), gateway: Mutex::default() }
    }

    pub fn open(&self, instance: &Instance) -> Result<()> {
        let is_needed = self.grant.lock().policy.opens_network();
        self.serve(instance, is_needed)
    }

    pub async fn close(&self) {
        *self.gateway.lock() = None;
        self.egress.report(true).await;
    }

    pub fn set_grant(&self, instance: &Instance, grant: Grant) -> Result<()> {
        if instance.link().is_some() && self.gateway.lock().is_none() {
            self.serve(instance, grant.policy.opens_network())?;
        }
        self.adopt(grant);
        Ok(())
    }

    pub fn adopt(&self, grant: Grant) {
        self.egress.set_rules(Rules::new(&grant));
        *self.grant.lock() = grant;
    }

    /// Has the events say, just before their end, what the sandbox was refused since `start` was called.
    pub async fn tell_of_denials(&self, start: impl Future<Output = Result<Events>>) -> Result<Events> {
        let (denials, mark) = (self.egress.denials.clone(), self.egress.denials.mark());
        let with_denials = move |event| {
            let refused = if matches!(event, ExecEvent::Exit(_)) { denials.since(mark) } else { Vec::new() };
            stream::iter(refused.into_iter().map(ExecEvent::Denied).chain([event]).map(Ok))
        };
        Ok(start.await?.map_ok(with_denials).try_flatten().boxed())
    }

    /// Where the host cannot give a way out, the sandbox stays closed, and that is an error only if it `is_needed`.
    fn serve(&self, instance: &Instance, is_needed: bool) -> Result<()> {
        match instance.sockets().and_then(|sockets| self.egress.serve(sockets.tcp, sockets.dns)) {
            Ok(gateway) => *self.gateway.lock() = Some(gateway),
            Err(error) if is_needed => {
                let hint = "load the kernel's `nf_tables` and `nft_tproxy` modules, or allow no host";
                let message = format!("this host cannot give a sandbox a network: {error}");
                return Err(Error::new(Code::HostUnsupported, message, hint));
            }
            Err(_) => {}
        }
        Ok(())
    }
}
