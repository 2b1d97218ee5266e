//! The `[limits]` of a policy.

use stockade_api::LimitsRequest;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Caps {
    pub machine: LimitsRequest,
    pub ttl_s: Option<u64>,
    pub spend_usd: Option<f64>,
    pub tokens: Option<u64>,
    pub commands: Option<u64>,
    pub traffic: TrafficCaps,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TrafficCaps {
    /// Over the sandbox's life.
    pub sent_bytes: Option<u64>,
    pub received_bytes: Option<u64>,
    /// Both ways together.
    pub bytes_per_s: Option<u64>,
    /// A connection that is not inspected counts as one.
    pub requests_per_minute: Option<u64>,
}

impl Caps {
    pub fn lower(self, other: Self) -> Self {
        let (a, b, x, y) = (self.machine, other.machine, self.traffic, other.traffic);
        Self {
            machine: LimitsRequest {
                cpus: lower(a.cpus, b.cpus),
                memory_mib: lower(a.memory_mib, b.memory_mib),
                disk_mib: lower(a.disk_mib, b.disk_mib),
                pids: lower(a.pids, b.pids),
            },
            ttl_s: lower(self.ttl_s, other.ttl_s),
            spend_usd: lower(self.spend_usd, other.spend_usd),
            tokens: lower(self.tokens, other.tokens),
            commands: lower(self.commands, other.commands),
            traffic: TrafficCaps {
                sent_bytes: lower(x.sent_bytes, y.sent_bytes),
                received_bytes: lower(x.received_bytes, y.received_bytes),
                bytes_per_s: lower(x.bytes_per_s, y.bytes_per_s),
                requests_per_minute: lower(x.requests_per_minute, y.requests_per_minute),
            },
        }
    }
}

fn lower<T: PartialOrd>(a: Option<T>, b: Option<T>) -> Option<T> {
    a.into_iter().chain(b).reduce(|a, b| if b < a { b } else { a })
}
