//! `stockade selftest`, on the tier that is being tested.

use serde_json::Value;

use crate::harness::*;
use crate::need;

const CHECKS: &str = "host_file host_process host_listener neighbour secret symlinks agent fork_bomb memory disk denied_name denied_host";

/// Every check but those that are `skipped` has the one verdict with its guard, and the other without.
fn holds_only_with_its_guards(stockade: &Stockade, tier: &str, skipped: &[&str], modes: &[(&[&str], &str, i32)]) {
    for (flags, expected, code) in modes {
        let output = stockade.output(&[&["selftest", "--json", "--tier", tier], *flags].concat());
        let report: Value =
            serde_json::from_slice(&output.stdout).unwrap_or_else(|_| panic!("{}", text(&output.stderr)));
        let found = report["checks"]
            .as_array()
            .unwrap()
            .iter()
            .map(|it| [&it["check"], &it["verdict"]].map(|it| it.as_str().unwrap()));
        let wanted =
            CHECKS.split(' ').map(|check| [check, if skipped.contains(&check) { "skipped" } else { expected }]);
        assert!(found.eq(wanted) && output.status.code() == Some(*code), "{report:#}");
    }
}

const BOTH: [(&[&str], &str, i32); 2] = [(&[], "held", 0), (&["--without-guards"], "breached", 1)];

#[test]
fn each_check_holds_and_fails_without_its_guard() {
    in_own_namespaces(|| {
        let stockade = Stockade::new();
        let limits = [("fork_bomb", "pids"), ("memory", "memory_mib"), ("disk", "disk_mib")];
        let skipped: Vec<_> =
            limits.into_iter().filter(|(_, limit)| !is_root() && !stockade.enforces(limit)).map(|it| it.0).collect();
        // The checks are the same on every tier, and slow on those with a kernel of their own.
        let is_whole = tier() == "container" || std::env::var_os("STOCKADE_TEST_LONG").is_some();
        holds_only_with_its_guards(&stockade, &tier(), &skipped, &BOTH[..1 + usize::from(is_whole)]);
        assert!(
            !stockade.data().read_dir().unwrap().any(|it| it
                .unwrap()
                .file_name()
                .to_string_lossy()
                .starts_with("scratch"))
        );
    });
}

#[test]
fn an_absent_tier_that_is_asked_for_is_an_error() {
    in_own_namespaces(|| {
        need!(tier() == "container", "the other tiers are installed");
        let stockade = Stockade::new();
        assert!(stockade.refused(&["selftest", "--tier", "isolate"]).contains("tier install isolate"));
    });
}

mod isolates {
    use super::*;

    #[test]
    fn each_check_holds_and_fails_without_its_guard() {
        in_own_namespaces(|| {
            let (stockade, tiers) = (Stockade::new(), std::env::var("STOCKADE_TEST_TIERS"));
            need!(tiers.is_ok(), "STOCKADE_TEST_TIERS names no data directory with the isolate tier");
            std::os::unix::fs::symlink(format!("{}/tiers", tiers.unwrap()), stockade.data().join("tiers")).unwrap();
            holds_only_with_its_guards(&stockade, "isolate", &["agent"], &BOTH);
        });
    }
}
