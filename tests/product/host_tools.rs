//! `doctor`, `bench` and `completions`.

use std::fs;
use std::path::PathBuf;
use std::process::Stdio;

use rustix::process::Signal;
use serde_json::Value;

use crate::harness::*;
use crate::need;

#[test]
fn doctor_agrees_with_what_sandboxes_get() {
    let stockade = Stockade::running();
    let report: Value = serde_json::from_str(&stockade.ok(&["doctor", "--json"])).unwrap();
    let checks = report["checks"].as_array().unwrap();
    let is_ok = |name: &str| checks.iter().find(|check| check["name"] == name).unwrap()["verdict"] == "ok";
    assert!(report["ok"] == true && is_ok("sandbox"));
    assert_eq!(is_ok("disks"), stockade.enforces("disk_mib"));
    assert_eq!(is_ok("cgroups"), stockade.enforces("memory_mib") && stockade.enforces("cpus"));
    assert!(checks.iter().all(|check| (check["verdict"] == "ok") == check["remedy"].is_null()));
}

#[test]
fn root_without_privileges_fails_closed_with_the_remedy() {
    need!(is_root(), "it imitates root in a plain Docker container");
    let stockade = Stockade::new();
    let confined = |arguments: &[&str]| {
        stockade.program("setpriv").arg("--bounding-set=-sys_admin").arg(binary()).args(arguments).output().unwrap()
    };
    let (doctor, run) = (confined(&["doctor"]), confined(&["run", "--", "echo", "escaped"]));
    assert!(doctor.status.code() == Some(1) && text(&doctor.stdout).contains("--privileged"));
    assert!(run.status.code() == Some(125) && run.stdout.is_empty() && text(&run.stderr).contains("--privileged"));
    stockade.end_server(rustix::process::Signal::TERM);
    assert!(stockade.instances().is_empty());
}

#[test]
fn doctor_fix_gives_the_sudo_user_a_uid_range_once() {
    if !is_root() {
        return assert!(Stockade::new().refused(&["doctor", "--fix"]).contains("sudo"));
    }
    in_own_namespaces(|| {
        let stockade = Stockade::new();
        // Only this test's mount namespace sees the changed /etc, and no AppArmor profile is loaded.
        let script = "mkdir upper work; mount -t overlay -o lowerdir=/etc,upperdir=upper,workdir=work overlay /etc
                      mount -t tmpfs tmpfs /proc/sys/kernel; printf other:100000:65536 | tee /etc/subuid > /etc/subgid";
        success(stockade.program("sh").args(["-ec", script]).output().unwrap());
        for said in ["added 4242:165536:65536", "nothing needed"] {
            assert!(
                success(stockade.command(&["doctor", "--fix"]).env("SUDO_UID", "4242").output().unwrap())
                    .contains(said)
            );
        }
        for table in ["/etc/subuid", "/etc/subgid"] {
            assert_eq!(fs::read_to_string(table).unwrap(), "other:100000:65536\n4242:165536:65536\n");
        }
    });
}

#[test]
fn bench_reports_every_measure_and_cleans_up() {
    in_own_namespaces(|| {
        let stockade = Stockade::new();
        let sizes = "bench --runs 2 --burst 2 --alive 2 --stopped 10 --tasks 1 --transfer 4M --chart chart.svg";
        let report = stockade.json(&Vec::from_iter(sizes.split(' ')));
        let all = |key: &str| report[key].as_array().unwrap().iter();
        // Two are measured only if this machine's Python has E2B's SDK.
        let timings: Vec<_> =
            all("timings").filter(|it| it["target"] != 10.0 || it["baseline_name"] != "bwrap").collect();
        assert_eq!(
            timings.iter().map(|it| it["stockade"]["runs"].clone()).collect::<Vec<_>>(),
            [20, 2, 2, 20, 5, 2, 2, 11, 11, 5, 5, 2, 2, 2, 7, 7, 21, 21, 3, 2, 2, 2, 10, 3, 11, 11]
        );
        assert!([0, 1].iter().all(|way| report["egress"][way]["ratio"].as_f64() > Some(0.0)));
        let rates = report["transfers"]["rates"].as_array().unwrap();
        assert!(rates.len() == 3 && rates.iter().all(|rate| rate["mb_s"].as_f64() > Some(0.0)));
        assert!(timings.iter().all(|timing| timing["stockade"]["failures"] == 0) && all("figures").count() == 3);
        for (runner, stages) in [("stockade container", 5), ("bwrap", 4)] {
            let is_whole = |it: &&Value| it["stages"].as_array().unwrap().len() == stages && it["failure_rate"] == 0.0;
            assert_eq!(all("stages").filter(|it| it["runner"] == runner).filter(is_whole).count(), 3, "{runner}");
            assert!(fs::read_to_string(stockade.path("chart.svg")).unwrap().contains(runner));
        }
        let sides = all("tasks").flat_map(|task| [&task["stockade"], &task["host"]]);
        assert_eq!(sides.filter(|it| it["wall"]["failures"] == 0 && it["tokens"].as_u64() > Some(0)).count(), 12);
        assert_eq!(fs::read_dir(stockade.data()).unwrap().count(), 0);
    });
}

#[test]
fn an_interrupted_bench_leaves_neither_of_its_two_servers() {
    let stockade = Stockade::new();
    let mut command = stockade.command(&["bench", "--only", "stopped", "--stopped", "2000"]);
    let bench = command.stdout(Stdio::null()).stderr(Stdio::piped()).spawn().unwrap();
    let folders = || Vec::from_iter(fs::read_dir(stockade.data()).into_iter().flatten().map(|it| it.unwrap().path()));
    let has_some = |it: &PathBuf| fs::read_dir(it.join("sandboxes")).is_ok_and(|it| it.count() > 2);
    let find_servers = || Vec::from_iter(folders().iter().flat_map(|it| processes_with(it.to_str().unwrap())));
    wait_for("both servers, and some sandboxes", || find_servers().len() >= 2 && folders().iter().any(has_some));
    let servers = find_servers();

    signal(bench.id(), Signal::INT);
    let said = text(&bench.wait_with_output().unwrap().stderr);
    assert!(said.contains("interrupted") && folders().is_empty(), "{said}");
    wait_for("the servers' end", || !servers.iter().copied().any(is_alive));
    let is_ours = |device: fs::DirEntry| {
        let image = fs::read_to_string(device.path().join("loop/backing_file"));
        image.is_ok_and(|it| it.starts_with(stockade.data().to_str().unwrap()))
    };
    wait_for("no sandbox holds a disk", || !fs::read_dir("/sys/block").into_iter().flatten().flatten().any(is_ours));
}

#[test]
fn bash_completes_subcommands() {
    let stockade = Stockade::new();
    let script = r#"source <("$0" completions bash); COMP_WORDS=(stockade ins) COMP_CWORD=1; _stockade stockade ins stockade; echo $COMPREPLY"#;
    assert_eq!(success(stockade.program("bash").args(["-c", script]).arg(binary()).output().unwrap()), "inspect\n");
}
