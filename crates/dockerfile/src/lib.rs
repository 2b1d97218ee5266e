//! Turns a Dockerfile into stages, and a stage into steps. Nothing here does I/O.
//!
//! Text becomes logical lines (`lines`), then instructions (`instruction`), then stages (`plan`). Variables are
//! expanded last (`steps`), because they depend on the environment of a base that may not be built yet.
#![forbid(unsafe_code)]

mod copy;
mod expand;
mod fault;
mod ignore;
mod instruction;
mod lines;
mod mount;
mod pattern;
mod plan;
mod platform;
mod run;
mod scope;
mod steps;
mod words;

use std::collections::BTreeMap;

pub use ignore::Ignore;
pub use pattern::matches_segment;
pub use plan::{Stage, plan};

pub const MAX_DOCKERFILE_BYTES: usize = 1 << 20;

/// What an image hands on to a stage that starts from it.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct State {
    pub env: BTreeMap<String, String>,
    pub user: Option<String>,
    pub workdir: Option<String>,
    pub shell: Option<Vec<String>>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Source {
    Scratch,
    Context,
    /// The stage with this [`Stage::index`].
    Stage(usize),
    /// A local template or an image.
    Template(String),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Step {
    pub line: usize,
    /// One line for logs, of at most 200 characters.
    pub text: String,
    pub action: Action,
}

/// A `destination` is absolute, and ends in `/` if it was written so, or as `.`.
#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    /// `env` has ENV and the ARGs in scope.
    Run {
        argv: Vec<String>,
        env: BTreeMap<String, String>,
        user: Option<String>,
        workdir: Option<String>,
        caches: Vec<Cache>,
        binds: Vec<Bind>,
        has_network: bool,
    },
    /// `sources` are as written: they may have wildcards, a leading `/` or `..`. `unpacks` is for ADD.
    Copy {
        from: Source,
        sources: Vec<String>,
        destination: String,
        owner: Option<String>,
        mode: Option<u32>,
        unpacks: bool,
    },
    /// `COPY <<EOF`. `name` is the heredoc's, for a destination that is a folder.
    Write { name: String, text: String, destination: String, owner: Option<String>, mode: Option<u32> },
    /// ADD of an http(s) URL. `checksum` is `sha256:` and 64 lower-case hex digits.
    Fetch { url: String, checksum: Option<String>, destination: String, owner: Option<String>, mode: Option<u32> },
    /// WORKDIR: made if missing, and owned by the current USER.
    Folder { path: String, owner: Option<String> },
}

/// A folder that is kept between builds, and is no part of the image.
#[derive(Clone, Debug, PartialEq)]
pub struct Cache {
    /// Any text; the target by default.
    pub id: String,
    /// Absolute.
    pub target: String,
    pub uid: u32,
    pub gid: u32,
    pub mode: u32,
}

/// Files that only one RUN sees. What it writes there is no part of the image.
#[derive(Clone, Debug, PartialEq)]
pub struct Bind {
    /// `Scratch` for a tmpfs.
    pub from: Source,
    pub source: String,
    /// Absolute.
    pub target: String,
}
