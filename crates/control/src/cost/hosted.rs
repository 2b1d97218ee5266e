//! Prices usage as hosted services would.

use std::collections::BTreeMap;

use serde::Deserialize;
use stockade_api::{Error, GIB, Result, Usage};

#[derive(Deserialize)]
pub struct Hosted {
    pub published: String,
    services: BTreeMap<String, Vec<Rate>>,
}

#[derive(Deserialize)]
struct Rate {
    of: Field,
    usd: f64,
    per: Unit,
}

#[derive(Deserialize)]
enum Field {
    #[serde(rename = "cpu_active_s")]
    ActiveCpu,
    #[serde(rename = "cpu_provisioned_s")]
    Cpu,
    #[serde(rename = "memory_provisioned_gib_s")]
    Memory,
    #[serde(rename = "snapshot_gib_s")]
    Snapshots,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Unit {
    Second,
    CoreSecond,
    Hour,
    GbHour,
    GbMonth,
}

impl Hosted {
    pub fn load() -> Result<Self> {
        toml::from_str(include_str!("hosted.toml")).map_err(Error::internal)
    }

    pub fn price(&self, usage: &Usage) -> BTreeMap<String, f64> {
        let price = |Rate { of, usd, per }: &Rate| {
            let used = match of {
                Field::ActiveCpu => usage.cpu_active_s,
                Field::Cpu => usage.cpu_provisioned_s,
                Field::Memory => usage.memory_provisioned_gib_s,
                Field::Snapshots => usage.snapshot_gib_s,
            };
            let unit = match per {
                Unit::Second => 1.0,
                Unit::CoreSecond => 2.0,
                Unit::Hour => 3600.0,
                Unit::GbHour => 3600.0 * 1e9 / GIB,
                Unit::GbMonth => 730.0 * 3600.0 * 1e9 / GIB,
            };
            usd * used / unit
        };
        self.services.iter().map(|(name, rates)| (name.clone(), rates.iter().map(price).sum())).collect()
    }
}
