//! File operations, and the JSON lines that they reply with.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// Any bytes that Linux takes as a path: in JSON a string if they are UTF-8, and otherwise a list of numbers.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum FilePath {
    Text(String),
    Bytes(Vec<u8>),
}

impl FilePath {
    pub fn as_bytes(&self) -> &[u8] {
        match self {
            Self::Text(text) => text.as_bytes(),
            Self::Bytes(bytes) => bytes,
        }
    }
}

impl From<Vec<u8>> for FilePath {
    fn from(bytes: Vec<u8>) -> Self {
        String::from_utf8(bytes).map_or_else(|error| Self::Bytes(error.into_bytes()), Self::Text)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum FileOperation {
    /// Replies with the bytes.
    Read(Range),
    /// Takes an [upload](crate::upload), and replaces the file atomically.
    Write {
        mode: Option<u32>,
        /// Extended ones, by their whole names.
        #[serde(default)]
        attributes: BTreeMap<String, String>,
    },
    /// Replies with the number of replacements.
    Edit {
        old: String,
        new: String,
        all: bool,
    },
    /// Replies with an [`Entry`].
    Stat,
    /// Replies with up to `limit` of [`Entry`], in order of path.
    List {
        depth: u32,
        glob: Option<String>,
        after: Option<FilePath>,
        limit: u32,
    },
    /// Replies with the [`Details`] of the path, then of what is below it to that depth.
    Inspect {
        depth: u32,
    },
    SetAccess {
        uid: Option<u32>,
        gid: Option<u32>,
        mode: Option<u32>,
    },
    /// Replies with up to `limit` of [`Match`].
    Search(Search),
    MakeFolder,
    Move {
        to: FilePath,
        overwrite: bool,
    },
    Remove {
        recursive: bool,
    },
    /// Replies with each [`Change`], until the path is removed.
    Watch {
        recursive: bool,
        /// Each change has its [`Details`], and a write of a new file also counts as a change of its attributes.
        #[serde(default)]
        detailed: bool,
    },
    /// Replies with a tar archive.
    Pack,
    /// Takes a tar archive as an [upload](crate::upload).
    Unpack,
}

impl FileOperation {
    pub fn only_reads(&self) -> bool {
        matches!(
            self,
            Self::Read(_)
                | Self::Stat
                | Self::Inspect { .. }
                | Self::List { .. }
                | Self::Search(_)
                | Self::Watch { .. }
                | Self::Pack
        )
    }

    pub fn takes_input(&self) -> bool {
        matches!(self, Self::Write { .. } | Self::Unpack)
    }
}

/// Skips so many bytes or lines, then takes up to so many.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Range {
    Bytes { skip: u64, take: Option<u64> },
    Lines { skip: u64, take: Option<u64> },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Search {
    pub pattern: String,
    pub literal: bool,
    pub ignore_case: bool,
    pub glob: Option<String>,
    /// Also in `.git`, and in what git ignores.
    pub all: bool,
    pub limit: u32,
}

/// As `ls -l` shows a mode.
pub fn mode_text(mode: u32) -> String {
    let kind = b"?pc?d?b?-?l?s???"[(mode >> 12 & 15) as usize];
    let rights =
        b"rwxrwxrwx".iter().zip((0..9).rev()).map(|(letter, bit)| if mode >> bit & 1 == 1 { *letter } else { b'-' });
    [kind].into_iter().chain(rights).map(char::from).collect()
}

/// Describes a symlink itself.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub path: FilePath,
    /// As in `stat`, with the bits for the type.
    pub mode: u32,
    pub size: u64,
    pub uid: u32,
    pub gid: u32,
    pub modified_ms: i64,
    pub target: Option<FilePath>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Details {
    /// Its path is absolute.
    pub entry: Entry,
    /// Names, or else numbers.
    pub owner: String,
    pub group: String,
    pub accessed_ms: i64,
    pub changed_ms: i64,
    /// For a symlink that leads somewhere: the path without symlinks, and the mode of what is there.
    pub leads_to: Option<(FilePath, u32)>,
    /// The extended ones that start with `user.` and are short text.
    pub attributes: BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Match {
    pub path: FilePath,
    pub line: u64,
    pub text: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Change {
    pub kind: ChangeKind,
    pub path: FilePath,
    /// The earlier path of what was renamed.
    pub from: Option<FilePath>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub details: Option<Details>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum ChangeKind {
    Create,
    Write,
    Remove,
    Rename,
    Attributes,
    /// Changes came too fast, and some are lost.
    Overflow,
}
