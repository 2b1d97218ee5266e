//! Finds the login for a registry.

use docker_credential::{CredentialRetrievalError, DockerCredential};
use oci_client::secrets::RegistryAuth;
use stockade_api::{Code, Error, Result};

/// With this user, Azure's registry takes an identity token for a password.
const TOKEN_USER: &str = "00000000-0000-0000-0000-000000000000";

/// From Docker's configuration, by way of its credential helper if it names one, or else from Podman's.
pub fn login(host: &str) -> Result<RegistryAuth> {
    use CredentialRetrievalError::*;
    let absent = |error: &CredentialRetrievalError| match error {
        HelperFailure { stdout, .. } => stdout.contains("not found"),
        other => matches!(other, ConfigNotFound | ConfigReadError | NoCredentialConfigured),
    };
    let found = docker_credential::get_credential(host)
        .or_else(|it| if absent(&it) { docker_credential::get_podman_credential(host) } else { Err(it) });
    match found {
        Ok(DockerCredential::UsernamePassword(user, password)) => Ok(RegistryAuth::Basic(user, password)),
        Ok(DockerCredential::IdentityToken(token)) => Ok(RegistryAuth::Basic(TOKEN_USER.into(), token)),
        Err(error) if absent(&error) => Ok(RegistryAuth::Anonymous),
        // What a helper printed may be a password.
        Err(_) => {
            let hint = "check Docker's config.json, and that its credential helper is on the server's PATH";
            Err(Error::new(Code::PullFailed, format!("the login for {host} cannot be read"), hint))
        }
    }
}
