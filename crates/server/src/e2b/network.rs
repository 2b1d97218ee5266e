//! A sandbox's network settings. "The internet" is what the key's default policy allows.

use std::collections::BTreeMap;

use axum::http::StatusCode;
use serde::Deserialize;
use serde_json::{Value, json};
use stockade_control::{HeaderRule, Reach};

use super::extract::{Keyed, Object, Path};
use super::fault::{Fault, Reply};

const EVERYTHING: &str = "0.0.0.0/0";

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Network {
    pub allow_public_traffic: Option<bool>,
    #[serde(rename = "allow_internet_access")]
    pub allow_internet_access: Option<bool>,
    pub allow_out: Vec<String>,
    pub deny_out: Vec<String>,
    pub rules: BTreeMap<String, Vec<Rule>>,
    #[serde(flatten)]
    pub others: BTreeMap<String, Value>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Rule {
    transform: Transform,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Transform {
    headers: BTreeMap<String, String>,
}

impl Network {
    pub fn reach(self) -> Reply<Reach> {
        // Every port is reached on the sandbox's loopback already. Any other may be a restriction, so it is not passed over.
        let matters = |(name, value): &(&String, &Value)| *name != "exposeLocalhostPorts" && **value != json!([]);
        if let Some((name, _)) = self.others.iter().find(matters) {
            return Err(Fault::invalid(format!("Stockade has no network setting `{name:.80}`; leave it out")));
        }
        let notes = json!({ "allowOut": self.allow_out, "denyOut": self.deny_out, "allow_internet_access": self.allow_internet_access });
        let has_all = |list: &[String]| list.iter().any(|entry| entry == EVERYTHING);
        let is_closed = self.allow_internet_access == Some(false) || has_all(&self.deny_out);
        let named = |list: &[String]| list.iter().filter(|entry| *entry != EVERYTHING).cloned().collect();
        let mut headers = Vec::new();
        for (host, rules) in self.rules {
            let pairs = rules.into_iter().flat_map(|rule| rule.transform.headers);
            headers.extend(pairs.map(|(name, value)| HeaderRule { host: host.clone(), name, value }));
        }
        let (allow, deny) = (named(&self.allow_out), named(&self.deny_out));
        Ok(Reach { is_closed: is_closed && !has_all(&self.allow_out), allow, deny, headers, notes })
    }
}

pub async fn update(
    Keyed(control, caller): Keyed,
    Path(id): Path<String>,
    Object(network): Object<Network>,
) -> Reply<StatusCode> {
    if network.allow_public_traffic.is_some() {
        return Err(Fault::invalid("`allowPublicTraffic` is set when a sandbox is created"));
    }
    Ok(control.set_reach(caller, &id, network.reach()?).await.map(|()| StatusCode::NO_CONTENT)?)
}
