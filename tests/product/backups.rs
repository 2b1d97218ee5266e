//! Backing a running server up, and restoring that elsewhere.

use std::fs;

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
    for file in ["sealing.key", "signing.key", "egress-ca.pem"] {
        let kept = fs::read_to_string(stockade.data().join(file)).unwrap();
        assert!(!archive.contains(kept.lines().rfind(|line| line.len() == 64).unwrap()), "{file}");
    }

    let restored = restore(&stockade, &["--encryption-key", stockade.data().join("sealing.key").to_str().unwrap()]);
    assert_eq!(restored.inspect("w")["state"], "stopped");
    assert_eq!(look(&restored), before);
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
    damaged.extend((0..4).map(|_| whole[..rng.usize(..whole.len() - 2048)].to_vec()));
    for bytes in damaged {
        fs::write(empty.path("damaged"), bytes).unwrap();
        assert!(empty.refused(&["backup", "restore", "damaged"]).contains("cannot restore"));
        assert_eq!(empty.on_host("ls data; ls -d escape 2>/dev/null || true"), "run\n");
    }
}
