//! The ports that a rule is about.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use crate::host::quoted;

/// Sorted ranges that neither overlap nor touch. Never empty.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "Vec<PortRange>")]
pub(crate) struct Ports(Vec<PortRange>);

/// Both ends are included, and neither is 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "Written", into = "Written")]
pub(crate) struct PortRange {
    low: u16,
    high: u16,
}

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Written {
    Number(u16),
    Text(String),
}

const EVERY: PortRange = PortRange { low: 1, high: u16::MAX };

impl Ports {
    pub fn web() -> Self {
        Self([80, 443].map(|port| PortRange { low: port, high: port }).into())
    }

    pub fn every() -> Self {
        Self(vec![EVERY])
    }

    pub fn contains(&self, port: u16) -> bool {
        self.0.get(self.0.partition_point(|range| range.high < port)).is_some_and(|range| range.low <= port)
    }

    pub fn to_toml(&self) -> String {
        let item = |range: &PortRange| match Written::from(*range) {
            Written::Number(port) => port.to_string(),
            Written::Text(text) => format!("\"{text}\""),
        };
        format!("[{}]", self.0.iter().map(item).collect::<Vec<_>>().join(", "))
    }
}

impl TryFrom<Vec<PortRange>> for Ports {
    type Error = String;

    fn try_from(mut ranges: Vec<PortRange>) -> Result<Self, String> {
        ranges.sort_unstable();
        ranges.dedup_by(|next, kept| {
            let touches = next.low <= kept.high.saturating_add(1);
            if touches {
                kept.high = kept.high.max(next.high);
            }
            touches
        });
        if ranges.is_empty() { Err("the list of ports is empty".to_owned()) } else { Ok(Self(ranges)) }
    }
}

impl FromStr for Ports {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        text.split(',').map(str::parse).collect::<Result<Vec<PortRange>, _>>()?.try_into()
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

impl TryFrom<Written> for PortRange {
    type Error = String;

    fn try_from(written: Written) -> Result<Self, String> {
        match written {
            Written::Number(port) => port.to_string().parse(),
            Written::Text(text) => text.parse(),
        }
    }
}

impl From<PortRange> for Written {
    fn from(range: PortRange) -> Self {
        if range.low == range.high { Self::Number(range.low) } else { Self::Text(range.to_string()) }
    }
}
