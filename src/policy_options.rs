//! The options that make up a policy.

use std::path::{Path, PathBuf};

use stockade_api::{Error, InProject, Name, PolicyRequest, Result};
use stockade_policy::Policy;

#[derive(clap::Args)]
pub struct PolicyOptions {
    /// Let it connect to this name, *.name, address or CIDR block, on ports 80 and 443 unless one is given, or download
    /// from @pip, @npm, @apt or @cargo; may be repeated
    #[arg(long, value_name = "HOST[:PORT]")]
    allow: Vec<String>,
    /// Let it use this secret, and reach the secret's host; may be repeated
    #[arg(long, value_name = "NAME")]
    secret: Vec<Name>,
    /// Follow this stored policy [default: the key's]
    #[arg(long, value_name = "NAME", value_parser = policy_name, conflicts_with = "policy_file")]
    policy: Option<Name>,
    /// Take the policy from this TOML file
    #[arg(long, value_name = "FILE")]
    policy_file: Option<PathBuf>,
}

#[derive(clap::Args)]
pub struct Project {
    /// For the administrator: act in this project [default: the key's]
    #[arg(long, global = true)]
    project: Option<Name>,
}

impl PolicyOptions {
    pub fn request(self) -> Result<PolicyRequest> {
        let text = self.policy_file.as_deref().map(read_policy).transpose()?.map(|(text, _)| text);
        Ok(PolicyRequest {
            policy: text.or(self.policy.map(|name| name.to_string())),
            allow: self.allow,
            secrets: self.secret,
        })
    }
}

impl From<Project> for InProject {
    fn from(Project { project }: Project) -> Self {
        Self { project }
    }
}

fn policy_name(text: &str) -> std::result::Result<Name, String> {
    text.parse().map_err(|why| format!("{why}; a file goes after --policy-file"))
}

/// Its text, and what that means.
pub fn read_policy(path: &Path) -> Result<(String, Policy)> {
    let read = std::fs::read_to_string(path).map_err(|error| {
        let is_text = error.kind() != std::io::ErrorKind::InvalidData;
        Error::invalid(error.to_string(), if is_text { "check the file's name" } else { "save it as UTF-8 TOML" })
    });
    let policy = read.and_then(|text| Policy::parse(&text).map(|policy| (text, policy)));
    policy.map_err(|error| Error { message: format!("{}: {}", path.display(), error.message), ..error })
}
