//! A rate card, in US dollars.

use std::collections::BTreeMap;

use serde::de::Error as _;
use serde::{Deserialize, Deserializer};

use crate::{GIB, Usage};

const HOUR_S: f64 = 3600.0;
const MONTH_S: f64 = 730.0 * HOUR_S;

/// What is left out is free.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Rates {
    cpu_active_hour: Rate,
    cpu_provisioned_hour: Rate,
    memory_used_gib_hour: Rate,
    memory_provisioned_gib_hour: Rate,
    disk_gib_month: Rate,
    snapshot_gib_month: Rate,
    gpu_hour: Rate,
    sent_gib: Rate,
    received_gib: Rate,
    /// By a model's name, or by the start of one and `*`.
    models: BTreeMap<String, ModelRates>,
}

/// For a million tokens.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ModelRates {
    input: Rate,
    output: Rate,
    /// By default as `input`.
    cache_read: Option<Rate>,
    cache_write: Option<Rate>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
struct Rate(f64);

impl<'de> Deserialize<'de> for Rate {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        let rate = Some(f64::deserialize(from)?).filter(|rate| (0.0..=1e9).contains(rate));
        rate.map(Self).ok_or_else(|| D::Error::custom("a rate is a number of US dollars, from 0 to a billion"))
    }
}

impl Rates {
    /// Whether nothing could ever cost anything.
    pub fn is_empty(&self) -> bool {
        let is_free = |it: &ModelRates| {
            [Some(it.input), Some(it.output), it.cache_read, it.cache_write].into_iter().flatten().all(|it| it.0 == 0.0)
        };
        Self { models: self.models.clone(), ..Self::default() } == *self && self.models.values().all(is_free)
    }

    pub fn compute_usd(&self, usage: &Usage) -> f64 {
        let by_hour = self.cpu_active_hour.0 * usage.cpu_active_s
            + self.cpu_provisioned_hour.0 * usage.cpu_provisioned_s
            + self.memory_used_gib_hour.0 * usage.memory_used_gib_s
            + self.memory_provisioned_gib_hour.0 * usage.memory_provisioned_gib_s
            + self.gpu_hour.0 * usage.gpu_s;
        let by_month = self.disk_gib_month.0 * usage.disk_gib_s + self.snapshot_gib_month.0 * usage.snapshot_gib_s;
        let by_size = self.sent_gib.0 * usage.sent_bytes as f64 + self.received_gib.0 * usage.received_bytes as f64;
        by_hour / HOUR_S + by_month / MONTH_S + by_size / GIB
    }

    /// Leaves out the [`Self::unpriced`].
    pub fn tokens_usd(&self, usage: &Usage) -> f64 {
        let priced = usage.tokens.iter().filter_map(|(model, tokens)| Some((self.of_model(model)?, tokens)));
        let for_million = priced.fold(0.0, |sum, (rates, tokens)| {
            sum + rates.input.0 * tokens.input as f64
                + rates.cache_read.unwrap_or(rates.input).0 * tokens.cache_read as f64
                + rates.cache_write.unwrap_or(rates.input).0 * tokens.cache_write as f64
                + rates.output.0 * tokens.output as f64
        });
        for_million / 1e6
    }

    pub fn total_usd(&self, usage: &Usage) -> f64 {
        self.compute_usd(usage) + self.tokens_usd(usage)
    }

    /// The models that were used and have no rate.
    pub fn unpriced<'a>(&'a self, usage: &'a Usage) -> impl Iterator<Item = &'a String> {
        usage.tokens.keys().filter(|model| self.of_model(model).is_none())
    }

    /// The exact name wins, and then the longest start.
    fn of_model(&self, model: &str) -> Option<&ModelRates> {
        let starts = |pattern: &str| pattern.strip_suffix('*').is_some_and(|start| model.starts_with(start));
        let longest = || self.models.iter().filter(|(pattern, _)| starts(pattern)).max_by_key(|(it, _)| it.len());
        self.models.get(model).or_else(|| longest().map(|(_, rates)| rates))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::Tokens;

    #[test]
    fn a_model_takes_its_own_rate_or_that_of_its_longest_start() {
        let rate = |input: f64| json!({ "input": input, "output": 0 });
        let card = json!({ "models": { "a*": rate(1.0), "ab*": rate(2.0), "ab": rate(3.0) } });
        let rates: Rates = serde_json::from_value(card).unwrap();
        let tokens = Tokens { cache_read: 1_000_000, ..Tokens::default() };
        let used = |model: &str| Usage { tokens: [(model.into(), tokens)].into(), ..Usage::default() };
        assert_eq!(["ax", "abc", "ab", "b"].map(|model| rates.tokens_usd(&used(model))), [1.0, 2.0, 3.0, 0.0]);
        assert_eq!(rates.unpriced(&used("b")).count(), 1);
    }

    #[test]
    fn a_card_of_zeros_is_empty_and_a_negative_rate_is_refused() {
        let zeros = json!({ "gpu_hour": 0, "models": { "*": { "input": 0, "output": 0 } } });
        assert!(serde_json::from_value::<Rates>(zeros).unwrap().is_empty());
        assert!(serde_json::from_value::<Rates>(json!({ "gpu_hour": -1 })).is_err());
    }
}
