//! Disks that outlive sandboxes.

use rustix::process::Signal;
use serde_json::json;

use crate::harness::*;

#[test]
fn a_volume_is_shared_outlives_its_sandboxes_and_may_be_read_only() {
    let stockade = Stockade::running();
    stockade.ok(&["volume", "create", "data"]);
    let [writer, reader] = ["data:/mnt/a/b", "data:/data:ro"].map(|mount| stockade.create(&["--volume", mount]));
    stockade.stdout(&writer, "echo one > /mnt/a/b/file");
    assert_eq!(stockade.stdout(&reader, "stat -c %U /data/file; cat /data/file"), "user\none\n");
    let user = if stockade.has_root_user() { "root" } else { "user" };
    let refused =
        stockade.exec(&reader, json!({ "user": user, "command": "mount -o remount,rw /data; echo two > /data/file" }));
    assert!(refused["stderr"].as_str().unwrap().contains("Read-only file system"), "{refused}");

    stockade.ok(&["snapshot", "create", &writer, "--name", "s"]);
    stockade.end_server(Signal::KILL);
    let fork = stockade.ok(&["fork", &writer]);
    stockade.stdout(fork.trim(), "echo two >> /mnt/a/b/file");
    stockade.ok(&["snapshot", "restore", &writer, "s"]);
    stockade.ok(&["stop", &writer, &reader]);
    stockade.request("DELETE", "/volumes/data", "").error(409, "volume_in_use");
    assert_eq!(stockade.json(&["volume", "ls"])["items"][0]["sandboxes"].as_array().unwrap().len(), 3);
    assert_eq!(stockade.stdout(&writer, "cat /mnt/a/b/file"), "one\ntwo\n");
    stockade.ok(&["rm", &writer, &reader, fork.trim()]);
    stockade.end_server(Signal::TERM);
    assert_eq!(stockade.ok(&["run", "--volume", "data:/d", "--", "cat", "/d/file"]), "one\ntwo\n");
    stockade.ok(&["volume", "rm", "data"]);
    assert_eq!(stockade.data().join("volumes").read_dir().unwrap().count(), 0);
}

#[test]
fn a_volumes_size_holds_or_is_refused() {
    let stockade = Stockade::running();
    let create = ["volume", "create", "small", "--size", "16M"];
    if !stockade.enforces("disk_mib") {
        return assert!(stockade.refused(&create).contains("cannot enforce"));
    }
    stockade.ok(&create);
    let script = "head -c 20M /dev/zero 2>&1 > /v/big; head -c 20M /dev/zero > big && echo own";
    let said = stockade.ok(&["run", "--volume", "small:/v", "-c", script]);
    assert!(said.ends_with("No space left on device\nown\n"), "{said}");
}

#[test]
fn a_volume_is_its_projects_own_and_goes_only_where_it_may() {
    let stockade = Stockade::running();
    stockade.ok(&["volume", "create", "data"]);
    assert!(stockade.refused(&["volume", "create", "data"]).contains("already"));
    let key = stockade.key_header(&["--project", "other", "--max-disk", "15G"]);
    let call = |method, path, body| stockade.request_with(&key, method, path, body);
    call("POST", "/sandboxes", r#"{"volumes": [{"name": "data", "path": "/d"}]}"#).error(404, "volume_not_found");
    call("DELETE", "/volumes/data", "").error(404, "volume_not_found");
    call("POST", "/volumes", r#"{"name": "data"}"#).expect(201);
    call("POST", "/volumes", r#"{"name": "more"}"#).error(429, "quota_exceeded");
    for mount in [
        "data",
        "data:d",
        "data:/",
        "data:/proc/x",
        "data:/a/../dev",
        "data:/workspace/",
        "data:/etc/passwd",
        "./x:/d",
        "data:/d:x",
    ] {
        stockade.refused(&["create", "--volume", mount]);
    }
    stockade.refused(&["create", "--volume", "data:/a", "--volume", "data:/a/b"]);
    assert!(stockade.instances().is_empty());

    // The way to a mount point is its user's, and cannot be taken away.
    let id = stockade.create(&["--volume", "data:/home/user/a/b"]);
    assert!(stockade.stdout(&id, "touch a/file && ! mv a c 2>&1").contains("busy"));
}
