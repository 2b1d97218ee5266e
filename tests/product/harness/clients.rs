//! Other people's clients, which `scripts/client-fixtures` installs, and the tests in `tests/clients` that use them.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::{Stockade, binary, success};

pub const NO_CLIENTS: &str = "scripts/test installs the clients if Python is 3.11 or later, and runs them once";

/// For those tests, E2B's templates are the host's own programs.
pub const E2B_CONFIG: &str = "[e2b.templates]\nbase = 'host'\ncode-interpreter-v1 = 'host'";

pub fn clients() -> Option<PathBuf> {
    std::env::var_os("STOCKADE_TEST_CLIENTS").map(PathBuf::from)
}

pub fn client_test(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/clients").join(name)
}

impl Stockade {
    /// `packages` is `oldest` or `newest`.
    pub fn python(&self, packages: &str) -> Command {
        let mut python = self.program(clients().unwrap().join(packages).join("bin/python"));
        python.env("STOCKADE_TEST_BINARY", binary()).env("PYTHONPYCACHEPREFIX", clients().unwrap().join("cache"));
        python.env_remove("PYTHONDONTWRITEBYTECODE");
        python
    }

    #[track_caller]
    pub fn pytest(&self, packages: &str, files: &[&str], variables: BTreeMap<String, String>) {
        let mut pytest = self.python(packages);
        pytest
            .args(["-m", "pytest", "-q", "--tb=short", "-p", "no:cacheprovider"])
            .env("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1");
        assert!(
            success(pytest.args(files.iter().map(|name| client_test(name))).envs(variables).output().unwrap())
                .contains("passed")
        );
    }
}
