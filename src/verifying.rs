//! What checking an export and checking a receipt share. Neither asks a server.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use stockade_api::{Error, Result};
use stockade_evidence::PublicKeys;

use crate::print;

#[derive(clap::Args)]
pub struct Verify {
    /// Or `-` for standard input
    file: PathBuf,
    /// The server's public key, from `stockade audit key`
    #[arg(long, value_name = "KEYFILE")]
    key: PathBuf,
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

fn unreadable(path: &Path, error: &io::Error) -> Error {
    Error::invalid(format!("cannot read {}: {error}", path.display()), "check the path")
}

impl Verify {
    pub fn open(&self) -> Result<(impl BufRead + use<>, PublicKeys)> {
        let pem = std::fs::read(&self.key).map_err(|error| unreadable(&self.key, &error))?;
        let key = PublicKeys::from_pem(&String::from_utf8_lossy(&pem)).ok_or_else(|| {
            let message = format!("{} is not an Ed25519 public key in PEM", self.key.display());
            Error::invalid(message, "save the output of `stockade audit key`, as UTF-8")
        })?;
        let file: Box<dyn Read> = match self.file.to_str() {
            Some("-") => Box::new(io::stdin()),
            _ => Box::new(File::open(&self.file).map_err(|error| unreadable(&self.file, &error))?),
        };
        let mut file = BufReader::with_capacity(256 * 1024, file);
        file.fill_buf().map_err(|error| unreadable(&self.file, &error))?;
        Ok((file, key))
    }

    /// Exits 1, where a failure to check at all is 125.
    pub fn fail(&self, fault: &str) -> ExitCode {
        print::note(format_args!("{} does not verify: {}", self.file.display(), print::inert(fault)));
        ExitCode::FAILURE
    }
}
