use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Name, Result, random_hex};

/// The secret of a key. It has no `Debug` or `Display`, so it cannot slip into a log.
#[derive(Clone)]
pub struct ApiKey(String);

impl ApiKey {
    const MIN_DIGITS: usize = 16;

    pub fn random() -> Result<Self> {
        random_hex(24).map(Self)
    }

    /// Accepts `stk_` or `e2b_` and lowercase hex.
    pub fn parse(text: &str) -> Option<Self> {
        let digits = text.strip_prefix("stk_").or_else(|| text.strip_prefix("e2b_"))?;
        let is_hex = digits.bytes().all(|b| matches!(b, b'0'..=b'9' | b'a'..=b'f'));
        (is_hex && digits.len() >= Self::MIN_DIGITS).then(|| Self(digits.to_owned()))
    }

    /// The part that both prefixes share.
    pub fn digits(&self) -> &str {
        &self.0
    }

    pub fn reveal(&self) -> String {
        format!("stk_{}", self.0)
    }
}

/// Totals over a project's sandboxes. A stopped sandbox counts toward `sandboxes` and `disk_mib` only.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Quotas {
    pub sandboxes: Option<u64>,
    pub cpus: Option<f64>,
    pub memory_mib: Option<u64>,
    pub disk_mib: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct CreateKey {
    /// Made if it is new. By default `default`, the administrator's.
    pub project: Option<Name>,
    /// A reminder of who holds the key.
    pub name: Option<Name>,
    /// Lets the key create sandboxes from the `host` template.
    #[serde(default)]
    pub allow_host_template: bool,
    /// Lets the key approve what the project's sandboxes ask.
    #[serde(default)]
    pub allow_approve: bool,
    /// Lets the key set and remove the project's secrets.
    #[serde(default)]
    pub allow_set_secrets: bool,
    /// Lets the key make, change and remove the project's templates.
    #[serde(default)]
    pub allow_set_templates: bool,
    /// Lets the key ask for GPUs.
    #[serde(default)]
    pub allow_gpu: bool,
    /// TOML, for requests that bring no policy. By default it allows no host.
    pub default_policy: Option<String>,
    /// TOML. Whatever a request's policy says, this must allow it too. By default `default_policy`.
    pub ceiling: Option<String>,
    /// Each one given replaces that quota for the whole project.
    #[serde(default)]
    pub quotas: Quotas,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Key {
    pub id: String,
    pub name: Option<Name>,
    pub project: Name,
    pub allow_host_template: bool,
    pub allow_approve: bool,
    pub allow_set_secrets: bool,
    pub allow_set_templates: bool,
    pub allow_gpu: bool,
    pub default_policy: String,
    pub ceiling: String,
    /// The project's.
    pub quotas: Quotas,
    #[schema(value_type = String, format = DateTime)]
    pub created_at: Timestamp,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct RotateKey {
    /// For how many seconds the old secret is still taken. By default none.
    pub grace_s: Option<u64>,
}

keyword_enum! {
/// One of the server's own keys.
ServerKey {
/// It seals secrets.
Encryption = "encryption",
/// The certificate authority by which TLS is inspected.
Ca = "ca",
/// It signs the audit log and receipts.
Signing = "signing",
/// It signs identity tokens.
Identity = "identity",
}
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct BackupRequest {
    /// With it, whoever has the backup can read its secrets and sign as the server.
    #[serde(default)]
    pub with_encryption_key: bool,
}

/// A new key. Its secret is shown here and never again.
#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub struct IssuedKey {
    pub key: String,
    #[serde(flatten)]
    pub details: Key,
}
