use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use stockade_api::files::{AtPath, RawPath};
use stockade_api::{Error, Result};
use stockade_client::Copy;

use crate::attach::killed_by;
use crate::{connect, progress, stdio};

/// After Ctrl-C, the time that a download gets to remove the file that it was writing.
const CLEAN_UP: Duration = Duration::from_millis(200);

#[derive(clap::Args)]
#[command(
    after_help = "Write the side in the sandbox as ID:PATH. As with `cp -a`, folders are copied whole, modes, times and \
symlinks stay, and FOLDER/. means a folder's content. The local side may be - for a tar archive on a pipe."
)]
pub struct Args {
    #[arg(value_name = "SRC")]
    source: OsString,
    #[arg(value_name = "DEST")]
    destination: OsString,
    /// Whose rights apply in the sandbox, and who owns the copy there [default: the template's user]
    #[arg(long)]
    user: Option<String>,
}

/// The sandbox and the path of `ID:PATH`. A local name with a colon is written `./a:b`.
fn in_sandbox(side: &OsStr) -> Option<(&str, &Path)> {
    let (id, path) = side.as_bytes().split_at(side.as_bytes().iter().position(|&byte| byte == b':')?);
    let id = std::str::from_utf8(id).ok().filter(|id| !id.is_empty() && !id.contains('/'))?;
    Some((id, OsStr::from_bytes(if path.len() > 1 { &path[1..] } else { b"." }).as_ref()))
}

impl Args {
    pub async fn execute(self) -> Result<ExitCode> {
        let (id, remote, local, is_upload) = match (in_sandbox(&self.source), in_sandbox(&self.destination)) {
            (None, Some((id, remote))) => (id, remote, Path::new(&self.source), true),
            (Some((id, remote)), None) => (id, remote, Path::new(&self.destination), false),
            _ => {
                let hint = "for instance: stockade cp notes.txt ID:/tmp. Between sandboxes: stockade cp A:DIR - | stockade cp - B:DIR";
                return Err(Error::invalid("exactly one side must be in a sandbox, as ID:PATH", hint));
            }
        };
        let copy = Copy { files: connect::client()?.files(id), user: self.user.clone(), progress: Default::default() };
        let at = AtPath { path: RawPath(remote.as_os_str().as_bytes().into()), user: self.user };
        let transfer = async {
            match (is_upload, local.as_os_str() == "-") {
                (true, true) => stdio::send_input(|input| copy.files.write_archive(&at, input)).await,
                (false, true) => stdio::print_all(copy.files.read_archive(&at).await?).await,
                (true, false) => copy.upload(local, remote).await,
                (false, false) => copy.download(remote, local).await,
            }
        };
        tokio::select! {
            copied = progress::show(&copy.progress, transfer) => return copied.map(|()| ExitCode::SUCCESS),
            _ = tokio::signal::ctrl_c() => {}
        }
        tokio::time::sleep(CLEAN_UP).await;
        Ok(killed_by(2))
    }
}
