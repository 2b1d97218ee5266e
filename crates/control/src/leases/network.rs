//! A leased sandbox's network: its key's default policy as its client changes it, and headers that the proxy sets.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use stockade_api::{Code, Error, Name, PolicyRequest, Result, SandboxId};
use stockade_policy::{Host, Target};
use stockade_store::SandboxRecord;
use stockade_worker::Header;

use crate::secrets::RESERVED_HEADERS;
use crate::{Caller, Control};

const MAX_HEADERS: usize = 128;
const MAX_VALUE: usize = 4096;
const MAX_REFERENCES: usize = 8;

/// The key's ceiling applies over all of it.
#[derive(Default)]
pub struct Reach {
    /// The key's default policy allows no host here.
    pub is_closed: bool,
    /// Names on the web's ports; addresses and blocks on all.
    pub allow: Vec<String>,
    pub deny: Vec<String>,
    pub headers: Vec<HeaderRule>,
    /// Kept as they are, for the client.
    pub notes: serde_json::Value,
}

/// Sets a header on each request to a host. That does not allow the host.
#[derive(Clone, Serialize, Deserialize)]
pub struct HeaderRule {
    pub host: String,
    pub name: String,
    /// It may hold `${e2b.secrets.NAME}` and `${e2b.identity.tokens.NAME}`.
    pub value: String,
}

impl HeaderRule {
    /// The host's other ports need not speak HTTP.
    fn target(&self) -> String {
        if self.host.contains(':') { self.host.clone() } else { format!("{}:80,443", self.host) }
    }

    fn is_credential(&self) -> bool {
        ["auth", "cookie", "key", "secret", "token"].iter().any(|word| self.name.to_ascii_lowercase().contains(word))
    }
}

#[derive(Debug, PartialEq)]
enum Part<'a> {
    Text(&'a str),
    Secret(Name),
    Identity(&'a str),
}

fn parts(mut value: &str) -> Result<Vec<Part<'_>>> {
    let unknown = || {
        Error::invalid(
            "a header's value has an unknown reference",
            "write ${e2b.secrets.NAME} or ${e2b.identity.tokens.NAME}",
        )
    };
    let mut parts = Vec::new();
    while let Some((text, rest)) = value.split_once("${e2b.") {
        let (reference, rest) = rest.split_once('}').ok_or_else(unknown)?;
        let part = match reference.strip_prefix("secrets.") {
            Some(name) => Part::Secret(name.parse().map_err(|_| unknown())?),
            None => Part::Identity(reference.strip_prefix("identity.tokens.").ok_or_else(unknown)?),
        };
        parts.extend([Part::Text(text), part]);
        value = rest;
    }
    parts.push(Part::Text(value));
    Ok(parts)
}

fn context(project: &Name) -> String {
    format!("headers {project}")
}

/// One `[[network]]` table.
fn rule(host: &str, action: &str) -> Result<String> {
    Target::parse(host)?;
    let is_address = host.split('/').next().is_some_and(|text| text.parse::<std::net::IpAddr>().is_ok());
    let has_port = !is_address && host.contains(':');
    let ports = if is_address || action == "deny" && !has_port { "ports = '*'" } else { "" };
    Ok(format!("\n[[network]]\nhost = {}\naction = '{action}'\n{ports}\n", serde_json::json!(host)))
}

impl Control {
    /// Replaces what it had, and cuts the connections that it no longer allows.
    pub async fn set_reach(&self, caller: Caller, id: &str, reach: Reach) -> Result<()> {
        let record = self.own_record(&caller, id).await?;
        let lease = record.settings.lease.ok_or_else(|| Error::sandbox_not_found(id))?;
        let (policy, hosts, headers) = self.check_reach(&caller, &reach, &lease.audiences).await?;
        let request = PolicyRequest { policy, ..PolicyRequest::default() };
        let changed = self.apply_policy_and(caller, id.into(), request, |settings, grant| {
            grant.given_headers = hosts;
            if let Some(lease) = &mut settings.lease {
                (lease.headers, lease.notes) = (headers, reach.notes);
            }
        });
        changed.await.map(drop)
    }

    /// Gives a policy unless the key's will do, the hosts that get headers, and those headers, sealed.
    pub(super) async fn check_reach(
        &self,
        caller: &Caller,
        reach: &Reach,
        audiences: &BTreeMap<String, String>,
    ) -> Result<(Option<String>, Vec<String>, Option<String>)> {
        if reach.headers.len() > MAX_HEADERS || reach.notes.to_string().len() > 64 * 1024 {
            let message = format!("the network settings are over the limit of {MAX_HEADERS} headers, or of 64 KiB");
            return Err(Error::new(Code::TooLarge, message, "merge hosts with wildcards"));
        }
        for header in &reach.headers {
            self.check_header(caller, header, audiences).await?;
        }
        let mut policy = None;
        if reach.is_closed || !reach.allow.is_empty() || !reach.deny.is_empty() {
            let default = caller.default_policy()?;
            let text = if reach.is_closed { default.closed() } else { default }.to_toml();
            let allowed = reach.allow.iter().map(|host| rule(host, "allow"));
            let denied = reach.deny.iter().filter(|host| !reach.allow.contains(host)).map(|host| rule(host, "deny"));
            policy = Some([Ok(text)].into_iter().chain(allowed).chain(denied).collect::<Result<_>>()?);
        }
        let seal = || {
            self.vault.seal(&context(&caller.project), &serde_json::to_vec(&reach.headers).map_err(Error::internal)?)
        };
        let hosts: BTreeSet<String> = reach.headers.iter().map(HeaderRule::target).collect();
        Ok((policy, hosts.into_iter().collect(), (!reach.headers.is_empty()).then(seal).transpose()?))
    }

    pub(crate) async fn reseal_headers(&self) -> Result<()> {
        let has_any = |it: &SandboxRecord| it.settings.lease.as_ref().is_some_and(|lease| lease.headers.is_some());
        for listed in self.store.on_worker(self.store.worker().into()).await?.into_iter().filter(has_any) {
            let _held = self.locks.hold(&listed.id).await;
            let Some(mut record) = self.store.sandbox(listed.id).await?.filter(|it| self.owns(it)) else { continue };
            let Some(sealed) = record.settings.lease.as_mut().and_then(|lease| lease.headers.as_mut()) else {
                continue;
            };
            if let Some(again) = self.vault.reseal(&context(&record.project), sealed)? {
                *sealed = again;
                self.store.set_settings(record.id, &record.settings).await?;
            }
        }
        Ok(())
    }

    async fn check_header(
        &self,
        caller: &Caller,
        header: &HeaderRule,
        audiences: &BTreeMap<String, String>,
    ) -> Result<()> {
        let HeaderRule { host, name, value } = header;
        let is_name = (1..=128).contains(&name.len())
            && name.bytes().all(|it| it.is_ascii_alphanumeric() || b"-_.".contains(&it))
            && !RESERVED_HEADERS.contains(&&*name.to_ascii_lowercase());
        // A request is decided before it gets these.
        let is_decisive =
            ["method", "x-original-url", "x-rewrite-url"].iter().any(|it| name.to_ascii_lowercase().contains(it));
        if !Target::parse(host)?.is_specific() {
            return Err(Error::invalid(
                format!("`{host:.80}` is too wide to get headers"),
                "name a host, or *.example.com",
            ));
        } else if !is_name || is_decisive {
            return Err(Error::invalid(
                format!("a rule cannot set the header `{name:.80}`"),
                "use one such as Authorization",
            ));
        } else if value.len() > MAX_VALUE
            || value.contains(char::is_control)
            || parts(value)?.len() > 2 * MAX_REFERENCES + 1
        {
            let hint = format!("give up to {MAX_VALUE} bytes on one line, with up to {MAX_REFERENCES} references");
            return Err(Error::invalid(format!("the value of `{name}` is out of bounds"), hint));
        }
        for part in parts(value)? {
            match part {
                Part::Secret(name) => {
                    caller.require(caller.may_set_secrets, "put secrets in headers", "--allow-set-secrets")?;
                    self.unbound_value(&caller.project, &name).await?;
                }
                Part::Identity(name) if !audiences.contains_key(name) => {
                    return Err(Error::invalid(
                        format!("there is no identity token `{name:.80}`"),
                        "declare it under `iam`",
                    ));
                }
                _ => {}
            }
        }
        Ok(())
    }

    /// One that is bound to hosts goes only where a policy lets its placeholder.
    async fn unbound_value(&self, project: &Name, name: &Name) -> Result<String> {
        let secret = self.credential(project, name).await?.filter(|it| it.binding.hosts.is_empty());
        let message = || format!("there is no secret `{name}` that a header can hold");
        secret
            .map(|it| it.value)
            .ok_or_else(|| Error::new(Code::SecretNotFound, message(), "make it with E2B's `Secret.create`"))
    }

    pub(crate) async fn headers_for(&self, id: &SandboxId, host: &str, port: u16) -> Result<Vec<Header>> {
        let record = self.store.sandbox(id.clone()).await?.ok_or_else(|| Error::sandbox_not_found(id))?;
        let Some(sealed) = record.settings.lease.as_ref().and_then(|lease| lease.headers.as_ref()) else {
            return Ok(Vec::new());
        };
        let rules = self
            .vault
            .open_stored(&context(&record.project), sealed)
            .and_then(|json| serde_json::from_slice(&json).ok());
        let rules: Vec<HeaderRule> =
            rules.ok_or_else(|| Error::internal("the sandbox's headers were sealed with another key"))?;
        let (host, mut headers) =
            (host.parse::<Host>().map_err(|_| Error::internal("the host is unreadable"))?, Vec::new());
        for rule in
            rules.into_iter().filter(|rule| Target::parse(&rule.target()).is_ok_and(|it| it.covers(&host, port)))
        {
            headers.push(self.fill_in(&record, rule).await?);
        }
        Ok(headers)
    }

    async fn fill_in(&self, record: &SandboxRecord, rule: HeaderRule) -> Result<Header> {
        let mut header = Header { name: rule.name.clone(), value: String::new(), hidden: Vec::new() };
        for part in parts(&rule.value)? {
            let hidden = match part {
                Part::Text(text) => {
                    header.value += text;
                    continue;
                }
                Part::Secret(name) => self.unbound_value(&record.project, &name).await?,
                Part::Identity(name) => {
                    let audience = record.settings.lease.as_ref().and_then(|lease| lease.audiences.get(name).cloned());
                    self.shared_identity(record, audience.unwrap_or_default()).await?
                }
            };
            header.value += &hidden;
            header.hidden.push(hidden);
        }
        if header.hidden.is_empty() && rule.is_credential() {
            header.hidden.extend(rule.value.split_whitespace().last().map(String::from));
        }
        Ok(header)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_split_without_loss_or_refused() {
        let pieces = ["${e2b.", "secrets.", "identity.tokens.", "}", "a", "$", "{", "é", " "];
        let (mut random, mut references) = (fastrand::Rng::with_seed(7), 0);
        for _ in 0..50_000 {
            let value: String = (0..random.usize(..8)).map(|_| pieces[random.usize(..pieces.len())]).collect();
            let spell = |part: &Part| match part {
                Part::Text(text) => text.to_string(),
                Part::Secret(name) => format!("${{e2b.secrets.{name}}}"),
                Part::Identity(name) => format!("${{e2b.identity.tokens.{name}}}"),
            };
            let Ok(parts) = parts(&value) else { continue };
            assert_eq!(parts.iter().map(spell).collect::<String>(), value);
            references += parts.len() / 2;
        }
        assert!(references > 10);
    }
}
