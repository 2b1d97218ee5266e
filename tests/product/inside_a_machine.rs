//! What needs a whole kernel: container engines, and Stockade's own container tier on cgroup v2.

use std::fs;

use serde_json::{Value, json};

use crate::harness::*;
use crate::need;

const ON_V2: &str = r#"
    truncate -s 1G /disk; /sbin/mkfs.ext4 -q /disk; mkdir /data /sys/fs/cgroup/server; mount -o loop /disk /data
    sh -c 'echo 0 > /sys/fs/cgroup/server/cgroup.procs; exec ./stockade serve --pool 0 --data-dir /data' 2>/log &
    until [ -S /data/run/api.sock ]; do kill -0 $! || { cat /log >&2; exit 1; }; sleep 0.5; done
    api() { curl -s --unix-socket /data/run/api.sock "http://localhost/api/v1/sandboxes$1" "${@:2}"; echo; }
    api "" -d '{"name": "s", "limits": {"memory_mib": 32, "pids": 16, "cpus": 0.5, "disk_mib": 64}}'
    api /s/exec -d '{"command": "head -c 200M /dev/zero | tail"}'
    api /s/exec -d '{"argv": ["sh", "-c", "for n in $(seq 30); do sleep 9 & done"]}'
    api /s/pause -X POST
    cat /sys/fs/cgroup/server/stockade-*/work/{cgroup.freeze,cpu.max} | xargs -d '\n' printf '"%s"\n'
    api /s/usage
    api /s -X DELETE >&2
    ls /sys/fs/cgroup/server | grep -c '^stockade-[0-9a-f]*$' || true"#;

#[test]
fn the_container_tier_works_on_cgroup_v2() {
    need!(tier() == "microvm", "it runs in a virtual machine, with STOCKADE_TEST_TIER=microvm");
    let stockade = Stockade::running();
    fs::create_dir(stockade.path("project"))
        .and_then(|()| fs::copy(binary(), stockade.path("project/stockade")))
        .unwrap();
    let said = stockade.ok(&[
        "run",
        "--workspace",
        "project",
        "--user",
        "root",
        "--timeout",
        "10m",
        "--",
        "bash",
        "-ec",
        ON_V2,
    ]);
    let replies: Vec<Value> = said.lines().map(|line| serde_json::from_str(line).expect(&said)).collect();
    let [created, hog, forks, paused, frozen, cpus, usage, left] = &replies[..] else { panic!("{said}") };
    assert_eq!(
        json!([
            created["unenforced"],
            hog["oom_killed"],
            forks["pids_exhausted"],
            paused["state"],
            frozen,
            cpus,
            usage["self_reported"],
            left
        ]),
        json!([[], true, true, "paused", "1", "50000 100000", false, 0]),
        "{said}"
    );
    assert!(usage["usage"]["cpu_active_s"].as_f64() > Some(0.0));
}

const WITH_PODMAN: &str = r#"
    mkdir -p /etc/containers /var/lib/containers image
    echo '{"default": [{"type": "insecureAcceptAnything"}]}' > /etc/containers/policy.json
    truncate -s 1G /disk; /sbin/mkfs.ext4 -q /disk; mount -o loop /disk /var/lib/containers
    cp /bin/busybox image
    printf '%s\n' 'FROM scratch' 'COPY busybox /' 'RUN ["/busybox", "wget", "-q", "http://a.test/page"]' > image/Dockerfile
    podman build -q -t built image >&2
    podman run --rm built /busybox sh -c '/busybox cat page; /busybox wget -qO- http://a.test/page; /busybox wget -q http://b.test/page || echo refused'"#;

#[test]
fn podman_builds_and_runs_a_container_behind_the_policy() {
    need!(
        tier() == "microvm" && std::env::var_os("STOCKADE_TEST_LONG").is_some(),
        "it takes minutes in an emulated machine, so it needs STOCKADE_TEST_LONG=1"
    );
    in_own_namespaces(|| {
        let (stockade, site) = Site::with_server("");
        let said = stockade.ok(&[
            "run",
            "--allow",
            "a.test",
            "--user",
            "root",
            "--timeout",
            "10m",
            "--",
            "bash",
            "-ec",
            WITH_PODMAN,
        ]);
        assert_eq!((said, site.lines()), ("hello\nhello\nrefused\n".into(), vec!["GET /page".into(); 2]));
    });
}
