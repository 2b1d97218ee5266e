use std::process::Command;

use super::{is_root, success};

const MARK: &str = "STOCKADE_TEST_IN_NAMESPACES";

/// Runs the current test again in mount and network namespaces of its own, with loopback and no route out.
pub fn in_own_namespaces(test: impl FnOnce()) {
    if std::env::var_os(MARK).is_some() {
        return test();
    }
    let unshare = || {
        let mut unshare = Command::new("unshare");
        unshare.args(["--mount", "--net"]).args((!is_root()).then_some("--map-root-user"));
        unshare
    };
    crate::need!(
        is_root() || unshare().arg("true").status().unwrap().success(),
        "`unshare` may not make user namespaces"
    );
    let output = unshare()
        .args(["sh", "-c", r#"PATH="$PATH:/usr/sbin:/sbin" ip link set lo up && exec "$@""#, "sh"])
        .arg(std::env::current_exe().unwrap())
        .args(["--exact", std::thread::current().name().unwrap()])
        .env(MARK, "1")
        .output()
        .unwrap();
    std::io::Write::write_all(&mut std::io::stderr(), &output.stderr).unwrap();
    assert!(success(output).contains("1 passed"));
}
