//! For a subcommand that takes several ids.

use std::process::ExitCode;

use futures_util::{StreamExt, stream};
use stockade_api::Result;

use crate::{FAILURE, print};

/// One failure does not keep the rest from being done.
pub async fn of(ids: &[String], act: impl AsyncFn(&str) -> Result<()>) -> ExitCode {
    let (mut results, mut code) = (stream::iter(ids).map(|id| act(id)).buffered(8), ExitCode::SUCCESS);
    while let Some(result) = results.next().await {
        if let Err(error) = result {
            print::error(&error);
            code = FAILURE.into();
        }
    }
    code
}
