//! The dashboard, in Chromium. `tests/clients/dashboard.js` has the steps.

use crate::harness::*;
use crate::need;

#[test]
fn every_view_works_in_chromium_and_is_closed_to_other_sites() {
    need!(clients().is_some(), NO_CLIENTS);
    need!(std::process::Command::new("chromium").arg("--version").output().is_ok(), "`chromium` is not on PATH");
    let version =
        success(std::process::Command::new("node").args(["-p", "parseInt(process.versions.node)"]).output().unwrap());
    need!(version.trim().parse::<u32>().unwrap() >= 20, "Playwright needs Node 20");
    in_own_namespaces(|| {
        let stockade = Stockade::new();
        let mut node = stockade.program("node");
        node.arg(client_test("dashboard.js")).env("NODE_PATH", clients().unwrap().join("node_modules"));
        assert!(success(node.env("STOCKADE_TEST_BINARY", binary()).output().unwrap()).ends_with("done\n"));
    });
}
