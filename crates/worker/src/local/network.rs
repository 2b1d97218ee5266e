//! One sandbox's way out, for as long as it runs.

use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use stockade_api::{Code, Error, ExecEvent, Result};
use stockade_egress::{Denials, Gateway, Pins};
use stockade_policy::Policy;

use super::instance::Instance;
use crate::Events;

#[derive(Default)]
pub struct Network {
    gateway: Mutex<Option<Gateway>>,
    denials: Arc<Denials>,
}

impl Network {
    /// Where the host cannot give a way out, the sandbox stays closed, and that is an error if its policy allows anything.
    pub fn open(&self, instance: &Instance, policy: &Policy, pins: &Pins) -> Result<()> {
        let serve = |sockets: stockade_runtime::Sockets| {
            Gateway::serve(sockets.tcp, sockets.dns, policy.clone(), pins.clone(), self.denials.clone())
        };
        match instance.sockets().and_then(serve) {
            Ok(gateway) => *self.gateway.lock() = Some(gateway),
            Err(_) if policy.is_empty() => {}
            Err(error) => {
                let hint =
                    "load the kernel's `nf_tables` and `nft_tproxy` modules, or create the sandbox with no policy";
                return Err(Error::new(
                    Code::HostUnsupported,
                    format!("this host cannot give a sandbox a network: {error}"),
                    hint,
                ));
            }
        }
        Ok(())
    }

    pub fn close(&self) {
        *self.gateway.lock() = None;
    }

    /// Has the events say, just before their end, what the sandbox was refused since `start` was called.
    pub async fn tell_of_denials(&self, start: impl Future<Output = Result<Events>>) -> Result<Events> {
        let (denials, mark) = (self.denials.clone(), self.denials.mark());
        let with_denials = move |event| {
            let refused = if matches!(event, ExecEvent::Exit(_)) { denials.since(mark) } else { Vec::new() };
            stream::iter(refused.into_iter().map(ExecEvent::Denied).chain([event]).map(Ok))
        };
        Ok(start.await?.map_ok(with_denials).try_flatten().boxed())
    }
}
