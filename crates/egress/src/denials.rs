//! What a sandbox was refused lately, and what would allow it.

use std::collections::VecDeque;
use std::net::IpAddr;

use parking_lot::Mutex;
use stockade_api::Denial;
use stockade_policy::{Host, allow_flag};

/// A result names no more than this.
const KEPT: usize = 16;

pub enum Reason {
    NoRule,
    Rule,
    /// The name is allowed, but not the address that it has.
    Address(IpAddr),
    TlsName,
}

#[derive(Default)]
pub struct Denials(Mutex<VecDeque<(u64, Denial)>>);

impl Denials {
    /// For [`Self::since`].
    pub fn mark(&self) -> u64 {
        self.0.lock().back().map_or(0, |(number, _)| *number)
    }

    pub fn since(&self, mark: u64) -> Vec<Denial> {
        self.0.lock().iter().filter(|(number, _)| *number > mark).map(|(_, denial)| denial.clone()).collect()
    }

    /// A name that is refused when it is looked up has no port yet.
    pub(crate) fn record(&self, host: &Host, port: Option<u16>, reason: Reason) {
        let (reason, allow) = match reason {
            Reason::NoRule => {
                ("no rule allows it".into(), Some(port.map_or(host.to_string(), |port| allow_flag(host, port))))
            }
            Reason::Rule => ("a rule denies it".into(), None),
            Reason::Address(address) => (
                format!("its address {address} is denied, is the server's own, or is not public and no rule names it"),
                None,
            ),
            Reason::TlsName => ("the name in the TLS handshake is another, or missing".into(), None),
        };
        let (denial, mut denials) = (Denial { host: host.to_string(), port, reason, allow }, self.0.lock());
        let number = denials.back().map_or(1, |(number, _)| number + 1);
        denials.retain(|(_, earlier)| *earlier != denial);
        if denials.len() == KEPT {
            denials.pop_front();
        }
        denials.push_back((number, denial));
    }
}
