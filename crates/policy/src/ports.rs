//! The ports that a rule is about.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use crate::host::quoted;

/// Sorted ranges that neither overlap nor touch. Each rule for a group shares those of its members.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Ports(Arc<[PortRange]>);

/// Both ends are included, and neither is 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct PortRange {
    low: u16,
    high: u16,
}

const EVERY: PortRange = PortRange { low: 1, high: u16::MAX };

impl Ports {
    pub fn web() -> Self {
        Self([80, 443].map(|port| PortRange { low: port, high: port }).into())
    }

    pub fn every() -> Self {
        Self([EVERY].into())
    }

    /// 443, and those of `given` from 1024 up.
    pub fn https_and_high(given: &[Self]) -> Self {
        let ranges = given.iter().flat_map(|ports| ports.0.iter()).filter(|range| range.high >= 1024);
        let high = ranges.map(|range| PortRange { low: range.low.max(1024), ..*range });
        high.chain([PortRange { low: 443, high: 443 }]).collect::<Vec<_>>().into()
    }

    pub fn contains(&self, port: u16) -> bool {
        self.0.get(self.0.partition_point(|range| range.high < port)).is_some_and(|range| range.low <= port)
    }

    pub fn only(&self) -> Option<u16> {
        self.0.first().filter(|range| range.low == range.high && self.0.len() == 1).map(|range| range.low)
    }

    pub fn to_toml(&self) -> String {
        let item = |range: &PortRange| if range.low == range.high { range.to_string() } else { format!("\"{range}\"") };
        format!("[{}]", self.0.iter().map(item).collect::<Vec<_>>().join(", "))
    }
}

impl From<Vec<PortRange>> for Ports {
    fn from(mut ranges: Vec<PortRange>) -> Self {
        ranges.sort_unstable();
        ranges.dedup_by(|next, kept| {
            let touches = next.low <= kept.high.saturating_add(1);
            if touches {
                kept.high = kept.high.max(next.high);
            }
            touches
        });
        Self(ranges.into())
    }
}

impl FromStr for Ports {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        text.split(',').map(str::parse).collect::<Result<Vec<PortRange>, _>>().map(Self::from)
    }
}

impl fmt::Display for Ports {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.iter().map(PortRange::to_string).collect::<Vec<_>>().join(","))
    }
}

impl FromStr for PortRange {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.trim() == "*" {
            return Ok(EVERY);
        }
        let (low, high) = text.split_once('-').unwrap_or((text, text));
        match (low.trim().parse(), high.trim().parse()) {
            (Ok(low @ 1..), Ok(high)) if low <= high => Ok(Self { low, high }),
            _ => Err(format!("{} is not a port from 1 to 65535, a range LOW-HIGH or `*`", quoted(text))),
        }
    }
}

impl fmt::Display for PortRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            EVERY => f.write_str("*"),
            Self { low, high } if low == high => write!(f, "{low}"),
            Self { low, high } => write!(f, "{low}-{high}"),
        }
    }
}
