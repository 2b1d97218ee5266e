//! The parameters and replies of the file routes.

use jiff::Timestamp;
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use utoipa::{IntoParams, ToSchema};

use crate::{is_false, query};

/// On the reply with an archive: about how many bytes it has.
pub const ESTIMATED_SIZE: &str = "stockade-estimated-size";

/// Any bytes, percent-encoded.
#[derive(Clone, Debug, Default, PartialEq, ToSchema)]
#[schema(value_type = String)]
pub struct RawPath(pub Vec<u8>);

impl Serialize for RawPath {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(&query::escape(&self.0))
    }
}

impl<'de> Deserialize<'de> for RawPath {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self(percent_encoding::percent_decode_str(&String::deserialize(deserializer)?).collect()))
    }
}

impl RawPath {
    /// As a reply has it: text, and the bytes too if the text is not exact.
    pub fn shown(bytes: &[u8]) -> (String, Option<Self>) {
        (String::from_utf8_lossy(bytes).into(), std::str::from_utf8(bytes).is_err().then(|| Self(bytes.into())))
    }
}

/// Declares a route's parameters, after the two that all have.
macro_rules! parameters {
    ($($name:ident { $($(#[$doc:meta])* $field:ident: ($($kind:tt)+),)* })+) => {$(
        #[derive(Clone, Debug, Default, Serialize, Deserialize, IntoParams)]
        #[serde(deny_unknown_fields)]
        #[into_params(parameter_in = Query)]
        pub struct $name {
            /// Inside the sandbox. A relative path starts where commands do.
            #[param(value_type = String)]
            pub path: RawPath,
            /// Whose rights apply. By default the template's user.
            pub user: Option<String>,
            $($(#[$doc])* pub $field: $($kind)+,)*
        }
    )+};
}

parameters! {
    AtPath {}
    Read {
        /// The first byte, counting from 0.
        offset: (Option<u64>),
        /// The most bytes.
        length: (Option<u64>),
        /// The first line, counting from 1.
        line: (Option<u64>),
        /// The most lines.
        lines: (Option<u64>),
    }
    Write {
        /// In octal. By default the old file's, or 644.
        mode: (Option<String>),
    }
    List {
        /// How many levels of folders. By default 1.
        depth: (Option<u32>),
        /// List what matches this, such as `**/*.py`, at whatever depth it asks for.
        glob: (Option<String>),
        /// The `next` of the page before, as it is.
        #[param(value_type = Option<String>)]
        after: (Option<RawPath>),
        /// 1 to 10000. By default 1000.
        limit: (Option<u32>),
    }
    Search {
        /// A regular expression, for one line at a time.
        pattern: (String),
        /// Take the pattern as plain text.
        literal: (Option<bool>),
        ignore_case: (Option<bool>),
        /// Only in files that match this, such as `*.py`.
        glob: (Option<String>),
        /// Also in `.git`, and in what `.gitignore` files list.
        all: (Option<bool>),
        /// 1 to 10000. By default 200.
        limit: (Option<u32>),
    }
    Move {
        /// The new path, not a folder to move into.
        #[param(value_type = String)]
        to: (RawPath),
        /// Replace what is there.
        overwrite: (Option<bool>),
    }
    Tree {
        /// Also all that is below a folder.
        recursive: (Option<bool>),
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct Edit {
    /// Must be in the file exactly once, unless `all` is set.
    pub old: String,
    pub new: String,
    #[serde(default)]
    pub all: bool,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize, ToSchema)]
pub struct Edited {
    pub replaced: u64,
}

keyword_enum! {
    /// What is at a path. `other` is a socket, FIFO or device.
    FileType {
        File = "file",
        Folder = "folder",
        Symlink = "symlink",
        Other = "other",
    }
}

/// Describes a symlink itself, not what it leads to.
#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct FileEntry {
    pub path: String,
    /// The exact path, if it is not UTF-8. Put it into a query as it is.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub raw_path: Option<RawPath>,
    #[serde(rename = "type")]
    pub kind: FileType,
    pub size: u64,
    /// In octal.
    pub mode: String,
    pub uid: u32,
    pub gid: u32,
    #[schema(value_type = String, format = DateTime)]
    pub modified_at: Timestamp,
    /// Of a symlink.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub target: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Matches {
    pub items: Vec<Match>,
    /// There are more than `limit`.
    #[serde(default, skip_serializing_if = "is_false")]
    pub truncated: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct Match {
    pub path: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub raw_path: Option<RawPath>,
    /// Counting from 1.
    pub line: u64,
    /// The line, or 400 bytes of it around the match.
    pub text: String,
}

keyword_enum! {
    /// What a watch has to say.
    ChangeType {
        /// Comes first: every later change is reported.
        Ready = "ready",
        Create = "create",
        Write = "write",
        Remove = "remove",
        Rename = "rename",
        /// The mode, owner or times.
        Attributes = "attributes",
        /// Changes came too fast, and some are lost.
        Overflow = "overflow",
    }
}

#[derive(Clone, Debug, Serialize, Deserialize, ToSchema)]
pub struct FileChange {
    #[serde(rename = "type")]
    pub kind: ChangeType,
    pub path: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub raw_path: Option<RawPath>,
    /// The earlier path of what was renamed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub from: Option<String>,
}
