//! Words a registry's failures, and tries again after those that may pass.

use std::time::Duration;

use oci_client::errors::OciDistributionError as Fault;
use stockade_api::{Code, Error, Result};

/// Before each further try, in milliseconds.
pub const DELAYS: [u64; 4] = [200, 1000, 3000, 8000];

/// Why one try failed.
pub struct Failure {
    pub error: Error,
    pub may_pass: bool,
}

pub async fn persistently<T, F: Future<Output = std::result::Result<T, Failure>>>(
    attempt: impl Fn() -> F,
) -> Result<T> {
    for delay in DELAYS {
        match attempt().await {
            Err(Failure { may_pass: true, .. }) => tokio::time::sleep(Duration::from_millis(delay)).await,
            result => return result.map_err(|failure| failure.error),
        }
    }
    attempt().await.map_err(|failure| failure.error)
}

pub const UNREACHABLE: &str =
    "check the name and the server's network; [images] in its configuration has mirrors and plain HTTP";

impl From<Fault> for Failure {
    fn from(fault: Fault) -> Self {
        const LOG_IN: &str = "check the name; for a private image, run `docker login` as the server's user";
        let for_status = |status: u16| match status {
            401 | 403 => (Code::PullFailed, LOG_IN, false),
            404 => (Code::UnknownTemplate, "check the name and the tag", false),
            _ => (Code::PullFailed, "try again later", matches!(status, 408 | 429 | 500..)),
        };
        let (code, hint, may_pass) = match &fault {
            // Failing to connect at all is seldom over in seconds.
            Fault::RequestError(error) => error
                .status()
                .map_or((Code::PullFailed, UNREACHABLE, !error.is_connect()), |it| for_status(it.as_u16())),
            Fault::ServerError { code, .. } => for_status(*code),
            // The client gives only the body of a token service's refusal.
            Fault::AuthenticationFailure(body) => {
                let is_of_login =
                    ["auth", "denied", "forbidden", "password"].iter().any(|it| body.to_lowercase().contains(it));
                (Code::PullFailed, LOG_IN, !is_of_login)
            }
            Fault::UnauthorizedError { .. } => for_status(401),
            Fault::RegistryError { envelope, .. } => {
                match envelope.errors.first().map(|it| format!("{:?}", it.code)).as_deref() {
                    Some("Toomanyrequests") => for_status(429),
                    Some("Denied" | "Unauthorized") => for_status(401),
                    _ => for_status(404),
                }
            }
            Fault::ImageManifestNotFoundError(_) => for_status(404),
            Fault::DigestError(_) => (Code::InvalidImage, "push it again", false),
            _ => (Code::PullFailed, "check that the host is an OCI registry", false),
        };
        // The deepest cause says most, and has no signed URL in it.
        let causes = std::iter::successors(Some(&fault as &dyn std::error::Error), |error| error.source());
        let words = causes.last().map(ToString::to_string).unwrap_or_default();
        let words = words
            .split_whitespace()
            .map(|word| word.split('?').next().unwrap_or_default())
            .collect::<Vec<_>>()
            .join(" ");
        Self { error: Error::new(code, format!("{:.300}", words.replace(char::is_control, " ")), hint), may_pass }
    }
}
