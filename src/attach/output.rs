//! Shows a command's events.

use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use bytes::Bytes;
use rustix::stdio::{stderr, stdout};
use stockade_api::{Error, ExecEvent, Offsets, Outcome, Result, RichResult};
use stockade_output::{DEFAULT_BUDGET, Gatherer};

use super::Follower;
use crate::{print, stdio};

/// The media types that can be saved: their extensions, and whether they come in base64.
const FILES: [(&str, &str, bool); 8] = [
    ("image/png", "png", true),
    ("image/jpeg", "jpg", true),
    ("application/pdf", "pdf", true),
    ("image/svg+xml", "svg", false),
    ("text/html", "html", false),
    ("text/markdown", "md", false),
    ("text/latex", "tex", false),
    ("application/json", "json", false),
];

#[derive(PartialEq)]
pub enum Display {
    Exact(Saving),
    Json,
}

#[derive(Default, PartialEq)]
pub struct Saving {
    /// Rich results are saved only if there is one.
    pub folder: Option<PathBuf>,
    /// The files that were asked for . The server names no other that is written.
    pub collect: Vec<String>,
}

impl Display {
    /// Gives the outcome, unless the stream does not follow its process that far. The inner error is one of writing.
    pub async fn show(
        &self,
        first: ExecEvent,
        follower: &mut Follower<'_>,
        is_kept: bool,
    ) -> Result<io::Result<Option<Outcome>>> {
        let (mut gatherer, mut event) = (Gatherer::new(DEFAULT_BUDGET, false), first);
        let outcome = loop {
            let last = match event {
                ExecEvent::Exit(outcome) => Some(Some(outcome)),
                ExecEvent::Running => Some(None),
                _ => None,
            };
            match self {
                Self::Json => gatherer.add(event),
                Self::Exact(saving) => {
                    if let Err(error) = write(event, saving).await {
                        return Ok(Err(error));
                    }
                }
            }
            event = match last {
                Some(outcome) => break outcome,
                None => follower.next().await?,
            };
        };
        if *self == Self::Json {
            print::line(serde_json::to_string(&gatherer.finish(is_kept)).map_err(Error::internal)?)?;
        }
        Ok(Ok(outcome))
    }
}

async fn write(event: ExecEvent, Saving { folder, collect }: &Saving) -> io::Result<()> {
    let line = |text: &str| Bytes::from(format!("{}\n", text.trim_end_matches('\n')));
    match event {
        ExecEvent::Stdout(piece) => stdio::write_all(stdout(), piece.into_bytes()).await,
        ExecEvent::Stderr(piece) => stdio::write_all(stderr(), piece.into_bytes()).await,
        ExecEvent::Skipped(Offsets { stdout, stderr }) => {
            print::note(format_args!("{} bytes of output here are no longer kept", stdout.saturating_add(stderr)));
            Ok(())
        }
        ExecEvent::Denied(denial) => {
            print::note(format_args!("the network refused {}{}", print::inert(&denial.to_string()), print::line_end()));
            Ok(())
        }
        ExecEvent::Exception(exception) => stdio::write_all(stderr(), line(&exception.traceback)).await,
        ExecEvent::Result(result) => {
            stdio::write_all(stdout(), line(result.formats.get("text/plain").map_or("", String::as_str))).await?;
            save(&result, folder.as_deref())
        }
        ExecEvent::File(file) if collect.contains(&file.path) => {
            let (folder, name) = (folder.as_deref().unwrap_or(".".as_ref()), Path::new(&file.path).file_name());
            let path = folder.join(name.unwrap_or_default());
            std::fs::create_dir_all(folder).and_then(|()| std::fs::write(&path, file.data.0))?;
            print::note(format_args!("saved {}", path.display()));
            Ok(())
        }
        _ => Ok(()),
    }
}

/// Each form goes to the first free name of `result-N.EXTENSION`.
fn save(result: &RichResult, folder: Option<&Path>) -> io::Result<()> {
    for (kind, extension, is_base64) in FILES {
        let Some(text) = result.formats.get(kind) else { continue };
        let Some(folder) = folder else {
            if kind.starts_with("image/") {
                print::note(format_args!("this result is also {kind}; --save DIR keeps it"));
            }
            continue;
        };
        let decoded = is_base64.then(|| base64_simd::forgiving_decode_to_vec(text.as_bytes())).transpose();
        let bytes = decoded.map_err(io::Error::other)?.unwrap_or_else(|| text.clone().into());
        std::fs::create_dir_all(folder)?;
        let mut paths = (1..).map(|number| folder.join(format!("result-{number}.{extension}")));
        let path = paths.find(|path| path.symlink_metadata().is_err()).unwrap_or_default();
        std::fs::write(&path, bytes)?;
        print::note(format_args!("saved {}", path.display()));
    }
    Ok(())
}

pub fn exit_code(outcome: &Outcome) -> ExitCode {
    u8::try_from(outcome.exit_code).unwrap_or(u8::MAX).into()
}

pub fn explain(outcome: &Outcome, is_code: bool) {
    let (restarted, timed_out) = match is_code {
        true => ("this is a new interpreter: the earlier one's variables are gone", "timed out; raise --timeout"),
        false => (
            "the sandbox had been stopped: its files are kept, its earlier processes are gone",
            "timed out: the command and its descendants were killed; raise --timeout",
        ),
    };
    let causes = [
        (outcome.restarted, restarted),
        (outcome.timed_out, timed_out),
        (outcome.oom_killed, "out of memory: the kernel killed a process at the sandbox's limit; raise --memory"),
        (outcome.pids_exhausted, "process limit reached: the sandbox refused a process or thread; raise --pids"),
        (
            outcome.disk_full,
            "disk full: the sandbox's disk has no space left; remove files, raise --disk, or free space on the host",
        ),
    ];
    causes.into_iter().filter(|(applies, _)| *applies).for_each(|(_, cause)| print::note(cause));
}
