//! Identifiers. Each is checked when it is parsed, so it is safe in a file name or a URL.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use crate::{Error, Result};

/// `bytes` bytes from the kernel's generator, as lowercase hex.
pub fn random_hex(bytes: usize) -> Result<String> {
    let mut buffer = vec![0; bytes];
    getrandom::fill(&mut buffer).map_err(|e| Error::internal(format_args!("no random bytes: {e}")))?;
    Ok(hex::encode(buffer))
}

fn is_id(text: &str) -> bool {
    (1..=64).contains(&text.len()) && text.bytes().all(|b| b.is_ascii_lowercase() || b.is_ascii_digit())
}

fn is_name(text: &str) -> bool {
    text.len() <= 63
        && text.starts_with(|c: char| c.is_ascii_alphanumeric())
        && text.bytes().all(|b| b.is_ascii_alphanumeric() || b"._-".contains(&b))
}

macro_rules! checked_string {
    ($(#[$doc:meta])* $name:ident, $check:ident, $pattern:literal, $rule:literal) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
        #[serde(try_from = "String")]
        #[schema(pattern = $pattern)]
        pub struct $name(String);

        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl TryFrom<String> for $name {
            type Error = String;

            fn try_from(text: String) -> std::result::Result<Self, String> {
                if $check(&text) { Ok(Self(text)) } else { Err(format!("`{:.80}` is not {}", text, $rule)) }
            }
        }

        impl std::str::FromStr for $name {
            type Err = String;

            fn from_str(text: &str) -> std::result::Result<Self, String> {
                Self::try_from(text.to_owned())
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(&self.0)
            }
        }
    };
}

macro_rules! random_id {
    ($(#[$doc:meta])* $name:ident) => {
        checked_string!($(#[$doc])* $name, is_id, "^[a-z0-9]{1,64}$", "an id: ids have only a-z and 0-9");

        impl $name {
            /// Whether it is as long as an id is, and not just the start of one.
            pub fn is_whole(text: &str) -> bool {
                text.len() == 16 && text.bytes().all(|byte| byte.is_ascii_hexdigit())
            }

            pub fn random() -> Result<Self> {
                random_hex(8).map(Self)
            }
        }
    };
}

random_id!(
    /// Identifies a sandbox.
    SandboxId
);
random_id!(
    /// Identifies a command in its sandbox.
    ProcessId
);
random_id!(
    /// Identifies an uploaded folder in its project.
    WorkspaceId
);
random_id!(
    /// Identifies a snapshot.
    SnapshotId
);
checked_string!(
    /// The name of a sandbox, task or project.
    Name,
    is_name,
    "^[A-Za-z0-9][A-Za-z0-9._-]{0,62}$",
    "a name: use up to 63 letters, digits, `.`, `_` and `-`, starting with a letter or digit"
);

impl Name {
    /// The administrator's project.
    pub fn default_project() -> Self {
        Self("default".into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn nothing_accepted_can_leave_a_folder() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut accepted = 0;
        for _ in 0..20_000 {
            let text: String =
                (0..rng.usize(0..5)).filter_map(|_| rng.choice("a0Z./-_\0 é".chars().collect::<Vec<_>>())).collect();
            if text.parse::<Name>().is_ok() || text.parse::<SandboxId>().is_ok() {
                accepted += 1;
                assert!(!text.is_empty() && !text.starts_with('.') && !text.contains(['/', '\0']), "{text:?}");
            }
        }
        assert!(accepted > 100);
    }
}
