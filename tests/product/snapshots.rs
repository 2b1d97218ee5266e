//! Snapshots and forks.

use std::collections::BTreeSet;

use rustix::process::Signal;
use serde_json::json;

use crate::harness::*;
use crate::need;

/// Each of its kinds of entry, and a change of each kind to the workspace below.
pub const AWKWARD: &str = r#"mkdir -p ~/t/locked ~/t/empty; cd ~/t; echo x > file; ln file linked; ln -s /nowhere link; mkfifo fifo
    echo y > locked/y; chmod 500 locked; chmod 4751 file; touch -d @1000000000.5 file; truncate -s 20M sparse; echo z > .wh.file
    python3 -c 'import os; os.setxattr("file", "user.mark", b"a\nb")'; echo n > $'\xff\n'
    cd /workspace; rm gone; mv moved renamed; rm -r emptied; mkdir emptied; echo new >> changed"#;
pub const PROJECT: &str =
    "mkdir -p moved/in emptied; for f in gone changed kept moved/in/f emptied/f; do echo $f > $f; done";
pub const LISTING: &str = r#"cd; find t /workspace -name .git -prune -o \( -type d -printf '%p %m %u\n' -o -printf '%p %y %m %u %n %s %l\n' \) | LC_ALL=C sort
    stat -c %y t/file; cat t/*/y t/.wh.file /workspace/changed /workspace/renamed/in/f; python3 -c 'import os; print(os.getxattr("t/file", "user.mark"))'"#;

#[test]
fn a_snapshot_is_restored_and_used_as_a_template_after_its_sandbox_is_gone() {
    let (stockade, nap) = (Stockade::running(), unique_sleep());
    stockade.make_project(PROJECT);
    stockade.work(&[], AWKWARD);
    let listing = stockade.stdout("w", LISTING);
    let snapshot = stockade.json(&["snapshot", "create", "w", "--name", "good"]);
    assert_eq!(snapshot["memory_carried"], false);
    assert!(stockade.refused(&["snapshot", "create", "w", "--name", "good"]).contains("already"));

    stockade.stdout("w", &format!("rm -r ~/t/file /workspace/*; sleep {nap} &"));
    let restored = stockade.json(&["snapshot", "restore", "w", &snapshot["id"].as_str().unwrap()[..6]]);
    assert_eq!((&restored["state"], &restored["memory_carried"]), (&json!("running"), &json!(false)));
    assert!(processes_with(&nap).is_empty());
    assert_eq!(stockade.stdout("w", LISTING), listing);
    let other = stockade.create(&[]);
    assert!(stockade.refused(&["snapshot", "restore", &other, "good"]).contains("--template"));

    stockade.ok(&["rm", "w", &other]);
    stockade.end_server(Signal::KILL);
    let child = stockade.create(&["--template", "good"]);
    stockade.ok(&["snapshot", "rm", "good"]);
    stockade.ok(&["stop", &child]);
    assert_eq!(stockade.stdout(&child, LISTING), listing);
    assert!(stockade.ok(&["diff", &child]).contains("A renamed/in/f"));
    assert!(stockade.refused(&["create", "--template", "good"]).contains("no template"));
    assert_eq!(stockade.data().join("snapshots").read_dir().unwrap().count(), 0);
}

#[test]
fn a_snapshot_of_a_busy_sandbox_is_of_one_moment() {
    let stockade = Stockade::running();
    let id = stockade.create(&[]);
    // At any moment the files' lengths fall from first to last, by one at most.
    let writer = "import os\nfiles = [os.open(f'{n:03}', os.O_CREAT | os.O_WRONLY) for n in range(300)]\nos.mkdir('/tmp/ready')\nwhile True:\n  for file in files: os.write(file, b'x')";
    stockade.ok(&["exec", "--detach", &id, "--", "nice", "python3", "-c", writer]);
    stockade.stdout(&id, "until [ -d /tmp/ready ]; do sleep .01; done");
    let mut seen = BTreeSet::new();
    for _ in 0..4 {
        let fork = stockade.ok(&["fork", &id]);
        let sizes: Vec<u64> =
            stockade.stdout(fork.trim(), "stat -c %s ???").lines().map(|it| it.parse().unwrap()).collect();
        assert!(sizes.is_sorted_by(|a, b| a >= b) && sizes[0] - sizes[299] <= 1, "{sizes:?}");
        seen.insert(sizes[0]);
    }
    assert!(seen.len() > 1, "the writer did not go on");
}

#[test]
fn forks_have_their_own_identity_randomness_and_files() {
    in_own_namespaces(|| {
        let mut stockade = Stockade::new();
        stockade.serve();
        let parent = stockade.create(&["--env", "A=1", "--label", "k=v", "--pids", "77"]);
        stockade.ok(&["exec", &parent, "--shell-name", "s", "-c", "echo parent > file; B=2"]);
        let forked = stockade.request("POST", &format!("/sandboxes/{parent}/fork"), r#"{"count": 20}"#).expect(201);
        assert_eq!(forked["memory_carried"], false);
        stockade.ok(&["rm", &parent]);
        let (forks, mut random) = (forked["items"].as_array().unwrap(), BTreeSet::new());
        for fork in forks {
            assert_eq!(
                (&fork["parent"], &fork["labels"], &fork["limits"]["pids"]),
                (&json!(parent), &json!({"k": "v"}), &json!(77))
            );
            let id = fork["id"].as_str().unwrap();
            let script = "echo $STOCKADE_SANDBOX_ID >> file; xargs < file; echo $A$B; od -An -N16 -tx8 /dev/urandom";
            let said = stockade.ok(&["exec", id, "--shell-name", "s", "-c", script]);
            random.insert(said.strip_prefix(&format!("parent {id}\n12\n")).unwrap().to_owned());
        }
        assert_eq!(random.len(), 20);

        let [one, other] = [0, 1].map(|index| forks[index]["id"].as_str().unwrap());
        stockade.detach(one, "python3 -m http.server 8000");
        let [own, siblings] = [one, other].map(|id| stockade.ok(&["url", id, "8000"]).trim().replace(other, one));
        let status = |url: &str| Response::of(&mut stockade.curl_url("GET", url), b"").status;
        assert_eq!((status(&own), status(&siblings)), (200, 401));
    });
}

#[test]
fn a_fork_has_the_same_policy_or_a_narrower_one() {
    in_own_namespaces(|| {
        let (stockade, _site) = Site::with_server("");
        let parent =
            stockade.create_under("[[network]]\nhost = 'a.test'\n[[commands]]\nmatch = 'id'\naction = 'deny'", &[]);
        let reaches = |options: &[&str]| {
            let fork = stockade.ok(&[&["fork", &parent], options].concat());
            assert!(stockade.refused(&["exec", fork.trim(), "--", "id"]).contains("policy"));
            stockade.stdout(fork.trim(), "for h in a b; do ! curl -sfo /dev/null http://$h.test/echo || echo $h; done")
        };
        assert_eq!(reaches(&[]), "a\n");
        assert_eq!(reaches(&["--allow", "a.test", "--allow", "b.test"]), "a\n");
        assert_eq!(reaches(&["--allow", "b.test"]), "");
    });
}

#[test]
fn snapshots_are_a_projects_own_and_count_against_its_quota() {
    let stockade = Stockade::with_config("pool = 0\n[limits]\ndisk = '64M'");
    let key = stockade.key_header(&["--project", "p", "--max-disk", "135M"]);
    let call = |path: &str, body: &str| stockade.request_with(&key, "POST", path, body);
    call("/sandboxes", r#"{"name": "a"}"#).expect(201);
    call("/sandboxes/a/fork", r#"{"count": 2}"#).error(429, "quota_exceeded");
    assert_eq!(stockade.instances().len(), 1);
    call("/sandboxes/a/exec", r#"{"command": "head -c 10M /dev/urandom > f"}"#).expect(200);
    call("/sandboxes/a/snapshots", r#"{"name": "s"}"#).expect(201);
    call("/sandboxes", r#"{"template": "s"}"#).error(429, "quota_exceeded");
    for (body, code) in [
        (r#"{"count": 0}"#, "invalid_limit"),
        (r#"{"count": 2, "name": "b"}"#, "invalid_request"),
        (r#"{"cuont": 2}"#, "unknown_field"),
    ] {
        call("/sandboxes/a/fork", body).error(400, code);
    }
    assert_eq!(stockade.json(&["snapshot", "ls"])["items"], json!([]));
    assert!(stockade.refused(&["create", "--template", "s"]).contains("no template"));
    stockade.request("DELETE", "/snapshots/s", "").error(404, "snapshot_not_found");
}

#[test]
fn forks_share_their_parents_blocks_on_ext4_and_give_them_back() {
    need!(is_root(), "only root has disk images");
    in_own_namespaces(|| {
        let stockade = Stockade::new();
        stockade.put_data_on_a_disk_of(1500);
        stockade.configure("pool = 0");
        let used_mib =
            || stockade.on_host("sync -f data; df -m --output=used data | tail -1").trim().parse::<u64>().unwrap();
        let (parent, empty) = (stockade.create(&[]), used_mib());
        stockade.stdout(&parent, "head -c 200M /dev/zero > big; sync big");
        let forks = stockade.ok(&["fork", &parent, "--count", "5"]);
        assert!((200..230).contains(&(used_mib() - empty)));
        stockade.ok(&[vec!["rm", &parent], forks.lines().collect()].concat());
        wait_for("the space is free", || used_mib() < empty + 20);
    });
}

/// Breaks the disk up again, and goes on rewriting the same blocks past every cache, so that it is mended meanwhile. Each must
/// hold what was last written to it. In the end all is as before.
const REWRITER: &str = r#"
import glob, mmap, os, time
block, last = mmap.mmap(-1, 4096), {}
def swap(name, new):
    file = os.open(name, os.O_RDWR | os.O_DIRECT)
    os.preadv(file, [block], 0)
    old, block[:8] = block[:8], new
    assert last.get(name, old) == old, name
    os.pwritev(file, [block], 0)
    os.close(file)
    last[name] = new
    return old
first = {name: swap(name, bytes(8)) for name in glob.glob("x*")}
end = time.monotonic() + 3
while time.monotonic() < end:
    for name in list(first)[::50]:
        swap(name, os.urandom(8))
for name, old in first.items():
    swap(name, old)
"#;

#[test]
fn a_parent_that_is_in_pieces_is_mended_beside_its_writes_and_loses_nothing() {
    need!(is_root(), "only root has disk images");
    in_own_namespaces(|| {
        let stockade = Stockade::new();
        stockade.put_data_on_a_disk_of(1500);
        stockade.configure("pool = 0");
        let (parent, sum) = (stockade.create(&["--name", "parent"]), "cat x* | sha256sum");
        let before =
            stockade.stdout(&parent, &format!("head -c 40M /dev/urandom | split -a 3 -b 16K; sync -f .; {sum}"));
        let fork = stockade.ok(&["fork", &parent]).trim().to_owned();
        let pieces = || {
            let dir = stockade
                .instances()
                .into_iter()
                .find(|it| std::fs::read_link(it.join("owner")).unwrap() == std::path::Path::new(&parent));
            let (server, name) =
                (stockade.server_pid().unwrap(), dir.unwrap().file_name().unwrap().display().to_string());
            let count = format!("/usr/sbin/xfs_bmap /proc/{server}/fd/*/sandboxes.{name}.img | wc -l");
            stockade.on_host(&count).trim().parse::<u32>().unwrap()
        };
        let edit = format!("rm xa[a-c]?; for f in x*; do printf x 1<>$f; done; sync -f .; {sum}");
        let after = stockade.stdout(&parent, &edit);
        assert_ne!(after, before);
        let writer = "for n in $(seq 150); do echo $n >>log; sleep 0.01; done";
        stockade.stdout(&parent, writer);
        wait_for("the disk is mended", || (2..500).contains(&pieces()));
        assert_eq!(stockade.stdout(&fork, sum), before);
        let late = stockade.ok(&["fork", &parent]).trim().to_owned();
        stockade.stdout(&parent, &format!("python3 -c '{REWRITER}'"));
        for id in [&parent, &late] {
            stockade.ok(&["stop", id]);
            assert_eq!(stockade.stdout(id, &format!("seq 150 | cmp - log && {sum}")), after);
        }
    });
}
