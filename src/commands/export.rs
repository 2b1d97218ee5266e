use std::io::{IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::atomic::Ordering::Relaxed;

use futures_util::StreamExt;
use stockade_api::{Error, Result};
use stockade_client::{Progress, Reply};

use crate::attach::{killed_by, listen};
use crate::{connect, print, progress, stdio};

#[derive(clap::Args)]
pub struct Args {
    /// A name, an id or a unique prefix of an id
    id: String,
    /// The archive [default: standard output]
    file: Option<PathBuf>,
}

impl Args {
    pub async fn execute(self) -> Result<ExitCode> {
        let file = self.file.filter(|file| file != "-");
        if file.is_none() && std::io::stdout().is_terminal() {
            return Err(Error::invalid("an archive is not for a terminal", "name a file, or redirect the output"));
        }
        let archive = connect::client()?.export(&self.id).await?;
        deliver(archive, file).await
    }
}

/// To the file, or else to standard output.
pub async fn deliver(archive: Reply, file: Option<PathBuf>) -> Result<ExitCode> {
    let Some(file) = file else { return stdio::print_all(archive).await.map(|()| ExitCode::SUCCESS) };
    if file.metadata().is_ok_and(|found| !found.is_file()) {
        return Err(Error::invalid(format!("{} is not a file", file.display()), "name a file, or redirect the output"));
    }
    let (progress, mut signals) = (Progress::default(), listen().map_err(Error::internal)?);
    tokio::select! {
        saved = progress::show(&progress, save(archive, &file, &progress)) => saved.map(|()| ExitCode::SUCCESS),
        Some(signal) = signals.next() => Ok(killed_by(signal)),
    }
}

/// The file gets its name once it is whole.
async fn save(mut archive: Reply, file: &Path, progress: &Progress) -> Result<()> {
    let unwritten = |error: std::io::Error| print::cannot_write(&error);
    let mut draft = tempfile::NamedTempFile::new_in(file.with_file_name(".")).map_err(unwritten)?;
    while let Some(chunk) = archive.chunk().await? {
        draft.write_all(&chunk).map_err(unwritten)?;
        progress.done.fetch_add(chunk.len() as u64, Relaxed);
    }
    draft.as_file().sync_all().and_then(|()| Ok(draft.persist(file)?)).map(drop).map_err(unwritten)
}
