use std::ffi::OsString;
use std::os::unix::ffi::OsStringExt;
use std::process::ExitCode;

use stockade_api::files::*;
use stockade_api::{Page, Result};
use stockade_client::RemoteFiles;

use crate::print::{self, inert};
use crate::{connect, stdio};

#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    action: Action,
    /// Whose rights apply [default: the template's user]
    #[arg(long, global = true)]
    user: Option<String>,
    /// Print JSON
    #[arg(long, global = true)]
    json: bool,
}

#[derive(clap::Args)]
struct At {
    /// A name, an id or a unique prefix of an id
    id: String,
    /// In the sandbox. A relative path starts where commands do
    path: OsString,
}

#[derive(clap::Subcommand)]
enum Action {
    /// Print a file, or a range of its bytes or lines
    Read {
        #[command(flatten)]
        at: At,
        /// The first byte, counting from 0
        #[arg(long, value_name = "N")]
        offset: Option<u64>,
        /// The most bytes
        #[arg(long, value_name = "N")]
        length: Option<u64>,
        /// The first line, counting from 1
        #[arg(long, value_name = "N")]
        line: Option<u64>,
        /// The most lines
        #[arg(long, value_name = "N")]
        lines: Option<u64>,
    },
    /// Replace a file with standard input, all or nothing
    Write {
        #[command(flatten)]
        at: At,
        /// In octal [default: the old file's, or 644]
        #[arg(long)]
        mode: Option<String>,
    },
    /// Replace text that is in a file exactly once
    Edit {
        #[command(flatten)]
        at: At,
        #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
        old: String,
        #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
        new: String,
        /// Replace it wherever it is
        #[arg(long)]
        all: bool,
    },
    /// Describe what is at a path
    Stat(At),
    /// List a folder
    Ls {
        id: String,
        #[arg(default_value = ".")]
        path: OsString,
        /// How many levels of folders [default: 1]
        #[arg(long, value_name = "N")]
        depth: Option<u32>,
    },
    /// Print the paths that match a pattern, such as '**/*.py'
    Glob {
        id: String,
        pattern: String,
        #[arg(default_value = ".")]
        path: OsString,
    },
    /// Print the lines that match a regular expression. Exits 1 if none does
    Search {
        id: String,
        pattern: String,
        #[arg(default_value = ".")]
        path: OsString,
        /// Take the pattern as plain text
        #[arg(short = 'F', long)]
        literal: bool,
        #[arg(short, long)]
        ignore_case: bool,
        /// Only in files that match this, such as '*.py'
        #[arg(long, value_name = "PATTERN")]
        glob: Option<String>,
        /// Also in .git, and in what .gitignore files list
        #[arg(long)]
        all: bool,
        /// The most lines [default: 200]
        #[arg(long, value_name = "N")]
        limit: Option<u32>,
    },
    /// Make a folder, and those above it
    Mkdir(At),
    /// Move or rename
    Mv {
        #[command(flatten)]
        at: At,
        /// The new path, not a folder to move into
        to: OsString,
        /// Replace what is there
        #[arg(long)]
        overwrite: bool,
    },
    /// Remove a file, a symlink or an empty folder
    Rm {
        #[command(flatten)]
        at: At,
        /// Also a folder's content
        #[arg(short, long)]
        recursive: bool,
    },
    /// Print changes as they happen
    Watch {
        #[command(flatten)]
        at: At,
        /// Also in the folders below
        #[arg(short, long)]
        recursive: bool,
    },
}

fn open(id: &str, path: OsString) -> Result<(RemoteFiles, RawPath)> {
    Ok((connect::client()?.files(id), RawPath(path.into_vec())))
}

impl Args {
    pub async fn execute(self) -> Result<ExitCode> {
        let Self { action, user, json } = self;
        match action {
            Action::Read { at, offset, length, line, lines } => {
                let (files, path) = open(&at.id, at.path)?;
                stdio::print_all(files.read(&Read { path, user, offset, length, line, lines }).await?).await?;
            }
            Action::Write { at, mode } => {
                let (files, path) = open(&at.id, at.path)?;
                let at = Write { path, user, mode };
                stdio::send_input(|input| files.write(&at, input)).await?;
            }
            Action::Edit { at, old, new, all } => {
                let (files, path) = open(&at.id, at.path)?;
                let edited = files.edit(&AtPath { path, user }, &Edit { old, new, all }).await?;
                json.then(|| print::json(&edited)).transpose()?;
            }
            Action::Stat(at) => {
                let (files, path) = open(&at.id, at.path)?;
                let entry = files.stat(&AtPath { path, user }).await?;
                if json { print::json(&entry) } else { table(vec![entry]) }?;
            }
            Action::Ls { id, path, depth } => {
                let (files, path) = open(&id, path)?;
                let items = files.list(List { path, user, depth, ..List::default() }).await?;
                if json { print::json(&Page { items, next: None }) } else { table(items) }?;
            }
            Action::Glob { id, pattern, path } => {
                let (files, path) = open(&id, path)?;
                let items = files.list(List { path, user, glob: Some(pattern), ..List::default() }).await?;
                let paths = |items: Vec<FileEntry>| items.iter().try_for_each(|entry| print::line(inert(&entry.path)));
                if json { print::json(&Page { items, next: None }) } else { paths(items) }?;
            }
            Action::Search { id, pattern, path, literal, ignore_case, glob, all, limit } => {
                let (files, path) = open(&id, path)?;
                let [literal, ignore_case, all] = [literal, ignore_case, all].map(Some);
                let found =
                    files.search(&Search { path, user, pattern, literal, ignore_case, glob, all, limit }).await?;
                if json { print::json(&found) } else { matches(&found) }?;
                return Ok(u8::from(found.items.is_empty()).into());
            }
            Action::Mkdir(at) => {
                let (files, path) = open(&at.id, at.path)?;
                files.make_folder(&AtPath { path, user }).await?;
            }
            Action::Mv { at, to, overwrite } => {
                let (files, path) = open(&at.id, at.path)?;
                files.rename(&Move { path, user, to: RawPath(to.into_vec()), overwrite: Some(overwrite) }).await?;
            }
            Action::Rm { at, recursive } => {
                let (files, path) = open(&at.id, at.path)?;
                files.remove(&Tree { path, user, recursive: Some(recursive) }).await?;
            }
            Action::Watch { at, recursive } => {
                let (files, path) = open(&at.id, at.path)?;
                let mut changes = files.watch(&Tree { path, user, recursive: Some(recursive) }).await?;
                while let Some(change) = changes.line().await? {
                    if !tell(&change, json).await? {
                        break;
                    }
                }
            }
        }
        Ok(ExitCode::SUCCESS)
    }
}

fn table(entries: Vec<FileEntry>) -> Result<()> {
    let rows = entries.into_iter().map(|it| {
        let path = it.target.map_or(it.path.clone(), |target| format!("{} -> {target}", it.path));
        [it.kind.to_string(), it.mode, it.size.to_string(), format!("{:.0}", it.modified_at), inert(&path)]
    });
    print::table(["TYPE", "MODE", "SIZE", "MODIFIED", "PATH"], rows)
}

fn matches(found: &Matches) -> Result<()> {
    found.items.iter().try_for_each(|it| print::line(inert(&format!("{}:{}:{}", it.path, it.line, it.text))))?;
    if found.truncated {
        print::note("there are more matches; raise --limit");
    }
    Ok(())
}

/// Says whether anyone still reads.
async fn tell(change: &FileChange, json: bool) -> Result<bool> {
    let from = change.from.as_ref().map_or(String::new(), |from| format!("{from} -> "));
    let plain = || inert(&format!("{} {from}{}", change.kind, change.path));
    let line = if json { serde_json::to_string(change).unwrap_or_default() } else { plain() };
    match stdio::write_all(rustix::stdio::stdout(), (line + "\n").into()).await {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => Err(print::cannot_write(&error)),
        written => Ok(written.is_ok()),
    }
}
