//! Backing a running server up, and restoring that elsewhere.

use std::fs;
use std::io::Read;
use std::process::Stdio;

use rustix::process::Signal;
use serde_json::json;

use crate::harness::*;

fn restore(from: &Stockade, options: &[&str]) -> Stockade {
    let restored = Stockade::new();
    restored.ok(&[&["backup", "restore", from.path("backup").to_str().unwrap()], options].concat());
    restored
}

/// Only a secret that opens keeps its hosts.
fn opens_the_secret(stockade: &Stockade) -> bool {
    stockade.with_input(&["secret", "set", "s"], b"another").status.success()
}

#[test]
fn all_comes_back_and_sandboxes_run_on_meanwhile() {
    let (stockade, nap) = (Stockade::running(), unique_sleep());
    stockade.make_project("echo old | tee a b");
    stockade.make_images("image('layout', busybox(), [entry('gone', 'x'), entry('own', 'x', uid=7, mode=0o4755)], [entry('.wh.gone', '')])");
    stockade.ok(&["template", "import", "small", "layout"]);
    stockade.ok(&["volume", "create", "data"]);
    stockade.set_secret("s", "value-7f3a9c", &["--host", "a.test"]);
    let key = stockade.key_header(&[]);
    stockade.work(&["--volume", "data:/data"], "echo new > a; rm b; echo shared > /data/file; cd; echo x > one; ln one two; ln -s one three; mkfifo four; truncate -s 1G holes");
    if tier() == "gvisor" {
        // It keeps named pipes in its memory.
        stockade.stdout("w", "rm ~/four");
    }
    let hash = stockade.json(&["diff", "w"])["hash"].take();
    stockade.create(&["--name", "i", "--template", "small"]);
    stockade.ok(&["exec", "i", "-c", "echo then > /note"]);
    stockade.ok(&["snapshot", "create", "i", "--name", "then"]);
    stockade.ok(&["exec", "i", "-c", "echo now > /note; rm /bin/vi"]);
    let look = |stockade: &Stockade| {
        let own = stockade.stdout("w", "cat * /data/file; cd; stat -c '%n %F %h %s %a %U %Y' *");
        own + &stockade.ok(&["exec", "i", "-c", "cat /note; stat -c '%n %u %a' /own; ls /gone /bin/vi 2>&1 || true"])
    };
    let before = look(&stockade);
    stockade.ok(&["stop", "i"]);
    stockade.detach("w", &format!("exec sleep {nap}"));
    stockade.request_with(&key, "POST", "/backup", "{}").error(403, "forbidden");

    let instances = stockade.instances().len();
    stockade.ok(&["backup", "backup"]);
    stockade.stdout("w", "echo later | tee /data/file a");
    assert!(stockade.json(&["ps", "w"]).to_string().contains("running") && stockade.instances().len() == instances);
    let archive = text(&fs::read(stockade.path("backup")).unwrap());
    assert!(archive.len() < 64 << 20 && !archive.contains("value-7f3a9c"));
    let own_secrets = |it: &Stockade| it.query("SELECT settings ->> 'url_secret' FROM sandboxes");
    assert!(own_secrets(&stockade).iter().all(|secret| !archive.contains(secret)));
    for file in ["sealing.key", "signing.key", "egress-ca.pem"] {
        let kept = fs::read_to_string(stockade.data().join(file)).unwrap();
        assert!(!archive.contains(kept.lines().rfind(|line| line.len() == 64).unwrap()), "{file}");
    }

    let restored = restore(&stockade, &["--encryption-key", stockade.data().join("sealing.key").to_str().unwrap()]);
    assert_eq!(restored.inspect("w")["state"], "stopped");
    assert_eq!(look(&restored), before);
    assert_eq!(own_secrets(&restored).len(), 2);
    assert_eq!(restored.json(&["diff", "w"])["hash"], hash);
    assert_eq!(restored.ok(&["run", "--template", "then", "--", "cat", "/note"]), "then\n");
    restored.request_with(&key, "GET", "/sandboxes/w", "").expect(200);
    assert!(opens_the_secret(&restored) && restored.ok(&["audit", "key"]) == stockade.ok(&["audit", "key"]));
    restored.verified_log();
    assert_eq!(restored.records(&["--kind", "snapshot"]), stockade.records(&["--kind", "snapshot"]));
}

#[test]
fn the_encryption_key_is_left_out_unless_it_is_asked_for() {
    let stockade = Stockade::running();
    stockade.set_secret("s", "value", &["--host", "a.test"]);
    for (options, opens) in [(&[][..], false), (&["--with-encryption-key"], true)] {
        stockade.ok(&[&["backup", "backup"], options].concat());
        let restored = restore(&stockade, &[]);
        assert_eq!(opens_the_secret(&restored), opens);
        assert_eq!(restored.ok(&["audit", "key"]) == stockade.ok(&["audit", "key"]), opens);
        restored.verified_log();
    }
}

#[test]
fn a_damaged_backup_or_a_folder_in_use_changes_nothing() {
    let stockade = Stockade::running();
    let id = stockade.create(&[]);
    stockade.stdout(&id, "echo kept > file");
    stockade.ok(&["backup", "backup"]);
    stockade.ok(&["export", &id, "export"]);
    let pid = stockade.server_pid();
    assert!(stockade.refused(&["backup", "restore", "backup"]).contains("not empty"));
    assert_eq!((stockade.server_pid(), stockade.sh(&id, "cat file")["stdout"].take()), (pid, json!("kept\n")));
    stockade.end_server(Signal::TERM);

    let (whole, empty, mut rng) =
        (fs::read(stockade.path("backup")).unwrap(), Stockade::new(), fastrand::Rng::with_seed(3));
    let changed = |old: &[u8], new: &[u8]| {
        let at = whole.windows(old.len()).position(|it| it == old).unwrap();
        [&whole[..at], new, &whole[at + old.len()..]].concat()
    };
    let mut damaged = vec![Vec::new(), fs::read(stockade.path("export")).unwrap(), changed(b"kept\n", b"lost\n")];
    damaged.extend([changed(br#""version":1"#, br#""version":9"#), changed(br#""sandboxes/"#, br#""../escape/"#)]);
    damaged.push(changed(b"tree.000000", b"tred.000000"));
    damaged.extend((0..4).map(|_| whole[..rng.usize(..whole.len() - 2048)].to_vec()));
    for bytes in damaged {
        fs::write(empty.path("damaged"), bytes).unwrap();
        assert!(empty.refused(&["backup", "restore", "damaged"]).contains("cannot restore"));
        assert_eq!(empty.on_host("ls data; ls -d escape 2>/dev/null || true"), "run\n");
    }

    fs::write(empty.path("damaged"), &whole).and(fs::write(empty.path("key"), "7".repeat(64))).unwrap();
    assert!(
        empty.refused(&["backup", "restore", "damaged", "--encryption-key", "key"]).contains("not the encryption key")
    );
    assert_eq!(empty.on_host("ls data"), "run\n");
    let mut cut_off = empty.command(&["backup", "restore", "-"]).stdin(Stdio::piped()).spawn().unwrap();
    wait_for("it has begun", || empty.data().join("restoring").exists());
    cut_off.kill().and(cut_off.wait()).unwrap();
    assert!(empty.refused(&["ls"]).contains("has not finished"));
}

#[test]
fn no_timer_takes_what_is_restored_and_what_was_deleted_meanwhile_is_gone() {
    let stockade = Stockade::running();
    let [unnamed, expiring] = [&[][..], &["--retention", "1h", "--ttl", "1h"]].map(|options| stockade.create(options));
    // More than the pipes hold, so the backup waits before it comes to snapshots and volumes.
    stockade.stdout(&unnamed, "echo kept > file; head -c 20M /dev/urandom > noise");
    stockade.stdout(&expiring, "echo kept > file");
    stockade.ok(&["stop", &expiring]);
    stockade.ok(&["snapshot", "create", &expiring, "--name", "gone"]);
    stockade.ok(&["volume", "create", "gone"]);
    let mut backup = stockade.command(&["backup"]).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
    let (mut output, mut archive) = (backup.stdout.take().unwrap(), vec![0]);
    output.read_exact(&mut archive).unwrap();
    stockade.ok(&["snapshot", "rm", "gone"]);
    stockade.ok(&["volume", "rm", "gone"]);
    output.read_to_end(&mut archive).and(fs::write(stockade.path("backup"), archive)).unwrap();
    assert!(backup.wait().unwrap().success());

    let restored = restore(&stockade, &[]);
    let database = rusqlite::Connection::open(restored.data().join("stockade.db")).unwrap();
    let long_ago = "UPDATE sandboxes SET ends_at = 1, lapses_at = 1, warn_at = NULL WHERE state = 'stopped'";
    assert_eq!(database.execute(long_ago, []).unwrap(), 1);
    assert!(restored.inspect(&expiring)["expires_at"].as_str() >= stockade.inspect(&expiring)["expires_at"].as_str());
    assert_eq!([unnamed, expiring].map(|id| restored.stdout(&id, "cat file")), ["kept\n"; 2]);
    assert_eq!(["snapshot", "volume"].map(|kind| restored.json(&[kind, "ls"])["items"].take()), [json!([]), json!([])]);
}

#[test]
fn a_restore_says_where_the_configuration_wants_the_key() {
    let stockade = Stockade::new();
    stockade.configure("pool = 0\nsealing_key = '../own.key'");
    fs::write(stockade.path("own.key"), "1".repeat(64)).unwrap();
    stockade.set_secret("s", "value", &["--host", "a.test"]);
    // It is about to be rotated in, and has sealed nothing yet.
    fs::write(stockade.path("own.key"), "2".repeat(64)).unwrap();
    stockade.ok(&["backup", "backup", "--with-encryption-key"]);
    stockade.end_server(Signal::TERM);
    let restored = Stockade::new();
    let said = text(&restored.output(&["backup", "restore", stockade.path("backup").to_str().unwrap()]).stderr);
    assert!(said.contains("move") && said.contains("own.key"), "{said}");
    restored.on_host("mv data/sealing.key own.key");
    assert!(opens_the_secret(&restored));
}
