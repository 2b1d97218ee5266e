//! The built-in groups, whose hosts are not known here: they come from a machine's own package tools.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub const PACKAGE_GROUPS: [&str; 4] = ["pip", "npm", "apt", "cargo"];

/// Where one package tool downloads from, and what makes it do so in a sandbox. Nothing in it is a credential.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sources {
    /// Each as `SCHEME://HOST[:PORT]`.
    pub origins: Vec<String>,
    pub env: BTreeMap<String, String>,
    /// Small settings files, by their absolute path in the sandbox.
    pub files: BTreeMap<String, String>,
}

/// By the name of the group.
pub type Packages = BTreeMap<String, Sources>;
