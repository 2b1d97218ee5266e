//! GPUs, by a CDI spec whose devices are /dev/zero and /dev/full.

use rustix::process::Signal;
use serde_json::json;

use crate::harness::*;

/// Shaped as `nvidia-ctk cdi generate` writes one.
const SPEC: &str = r#"---
cdiVersion: 0.5.0
kind: example.test/gpu
containerEdits:
  env:
  - DRIVER=present
  hooks:
  - hookName: createContainer
    path: HERE/hook
    args: [hook, create-symlinks, --link, "libgpu.so.1::/opt/driver/libalias.so", --link, "../gpu::/dev/by-path/it"]
  - hookName: createContainer
    path: HERE/hook
    args: [hook, update-ldcache, --folder, /opt/driver]
  mounts:
  - containerPath: /opt/driver/libgpu.so.1.2
    hostPath: HERE/libgpu.so.1.2
    options: [ro, nosuid, nodev, bind]
devices:
- name: "0"
  containerEdits:
    deviceNodes:
    - {path: /dev/gpu/0, hostPath: /dev/zero}
- name: "1"
  containerEdits:
    deviceNodes:
    - {path: /dev/gpu/1, hostPath: /dev/full}
- name: all
  containerEdits:
    deviceNodes:
    - {path: /dev/gpu/0, hostPath: /dev/zero}
    - {path: /dev/gpu/1, hostPath: /dev/full}
"#;

fn with_gpus(names: [&str; 2]) -> Stockade {
    let stockade = Stockade::new();
    stockade.on_host(
        "mkdir cdi; printf '#!/bin/sh\\ntouch %s/hooked' $PWD > hook; chmod +x hook; echo junk > cdi/other.json
         echo 'int answer() { return 42; }' | cc -shared -fPIC -Wl,-soname,libgpu.so.1 -o libgpu.so.1.2 -xc -",
    );
    std::fs::write(stockade.path("cdi/gpu.yaml"), SPEC.replace("HERE/", stockade.path("").to_str().unwrap())).unwrap();
    let devices = json!(names.map(|name| format!("example.test/gpu={name}")));
    stockade.configure(&format!("pool = 1\n[gpus]\nspec_dirs = ['../cdi']\ndevices = {devices}"));
    stockade
}

#[test]
fn a_gpu_goes_to_one_sandbox_at_a_time_with_its_driver_and_no_hook() {
    let stockade = with_gpus(["0", "1"]);
    let first = stockade.create(&["--gpu", "--name", "n", "--idle", "2"]);
    let look = "ls /dev/by-path/it/; head -c2 /dev/gpu/* | od -An -tx1; echo $DRIVER; readlink /opt/driver/libalias.so";
    assert_eq!(stockade.stdout(&first, look), "0\n 00 00\npresent\nlibgpu.so.1\n");
    assert_eq!(stockade.inspect(&first)["gpus"], json!(["example.test/gpu=0"]));
    if stockade.has_root_user() {
        assert_eq!(
            stockade.stdout(&first, "python3 -c \"import ctypes; print(ctypes.CDLL('libgpu.so.1').answer())\""),
            "42\n"
        );
        let write = stockade.exec(&first, json!({ "command": "echo > /opt/driver/libgpu.so.1.2", "user": "root" }));
        assert!(write["stderr"].as_str().unwrap().contains("Read-only"));
    }
    assert_eq!(stockade.ok(&["run", "-c", "ls /dev/gpu /opt/driver 2>/dev/null; echo $DRIVER"]), "\n");

    wait_for("it has stopped", || stockade.inspect(&first)["state"] == "stopped");
    stockade.end_server(Signal::KILL);
    assert!(stockade.refused(&["create", "--gpu=3"]).contains("to give is 2"));
    let create = || stockade.request("POST", "/sandboxes", r#"{"gpus": 1}"#);
    let mut replies = std::thread::scope(|scope| [(); 4].map(|()| scope.spawn(create)).map(|it| it.join().unwrap()));
    replies.sort_by_key(|reply| reply.status);
    assert_eq!(replies.each_ref().map(|reply| reply.status), [201, 429, 429, 429]);
    let second = replies[0].expect(201)["id"].as_str().unwrap().to_owned();
    assert_eq!(
        [&first, &second].map(|id| stockade.stdout(id, "echo $DRIVER $(ls /dev/gpu)")),
        ["present 0\n", "present 1\n"]
    );
    assert_eq!(
        stockade.request("POST", "/sandboxes", r#"{"gpus": 1, "name": "n", "reuse": true}"#).expect(201)["id"],
        first
    );

    stockade.ok(&["rm", &first, &second]);
    let run = |options: &[&str]| {
        stockade.request_with(&stockade.key_header(options), "POST", "/run", r#"{"gpus": 2, "command": "ls /dev/gpu"}"#)
    };
    run(&[]).error(403, "forbidden");
    assert_eq!(run(&["--allow-gpu"]).expect(200)["stdout"], "0\n1\n");
    assert!(!stockade.path("hooked").exists());
}

#[test]
fn an_images_symlinks_lead_no_driver_file_onto_the_host() {
    let stockade = with_gpus(["0", "1"]);
    stockade.on_host("mkdir outside");
    stockade.make_images(
        "out = os.path.abspath('outside'); image('a', busybox(), [entry(out), link('opt', out)])
         image('b', busybox(), [link('opt', '/proc/self/root' + out)])",
    );
    for name in ["a", "b"] {
        stockade.ok(&["template", "import", name, name]);
    }
    assert_eq!(stockade.ok(&["run", "--template", "a", "--gpu", "ls", "/opt/driver/"]), "libalias.so\nlibgpu.so.1.2\n");
    assert!(stockade.refused(&["run", "--template", "b", "--gpu", "true"]).contains("/opt/driver"));
    assert_eq!(stockade.on_host("ls outside"), "");
}

#[test]
fn a_server_refuses_devices_that_overlap_or_have_no_spec() {
    for (names, cause) in
        [(["0", "all"], "in common"), (["0", "0"], "in common"), (["0", "2"], "other.json cannot be read")]
    {
        let error = with_gpus(names).refused(&["ls"]);
        assert!(error.contains(cause), "{error}");
    }
}
