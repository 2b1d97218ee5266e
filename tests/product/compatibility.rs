//! What each version of the stored formats wrote still opens. `scripts/write-format` makes the archives.

use std::fs;

use rustix::process::Signal;
use serde_json::json;

use crate::harness::*;
use crate::need;

macro_rules! written {
    ($($version:literal),+) => {
        [$(($version, include_bytes!(concat!("../compatibility/", $version, "-root.tar.xz")), include_bytes!(concat!("../compatibility/", $version, "-user.tar.xz")))),+]
    };
}

/// Each by the version of its database: as root, and as a user without a uid range.
const WRITTEN: [(u32, &[u8], &[u8]); 3] = written![6, 7, 8];

fn version_of(stockade: &Stockade) -> u32 {
    stockade.query("SELECT user_version || '' FROM pragma_user_version")[0].parse().unwrap()
}

fn has_all(stockade: &Stockade, key: &str) {
    let files = "cat edited ~/own /shared/file; ls; echo $KEPT ${TOKEN%_*}";
    assert!(stockade.ok(&["diff", "--patch", "worked"]).contains("-old\n+new"));
    assert_eq!(stockade.stdout("worked", files), "new\nmine\nlater\nours\nedited\nyes stockade_placeholder\n");
    assert_eq!(stockade.ok(&["run", "--template", "earlier", "-c", "cat edited ~/own"]), "new\nmine\n");
    for id in ["pictured", &stockade.create(&["--template", "picture"])] {
        assert_eq!(stockade.ok(&["file", "read", id, "/note"]), "from the image\n");
    }
    assert_eq!(stockade.request_with(key, "POST", "/sandboxes", "{}").expect(201)["project"], "team");
    // Only a secret that opens keeps its hosts.
    stockade.set_secret("token", "another", &[]);
    assert!(stockade.inspect("worked")["policy_name"] == "web" && stockade.ok(&["budget", "ls"]).contains("job"));
    assert!(stockade.verified_log().contains("echo said"));
    fs::write(stockade.path("new.json"), stockade.ok(&["receipt", "job"])).unwrap();
    let receipt = stockade.json(&["receipt", "verify", "new.json", "--key", "key"]);
    assert_eq!(receipt["predicate"]["sandboxes"][0]["complete"], json!(true));
}

#[test]
fn a_data_directory_an_export_a_receipt_and_a_backup_of_each_version_open_whole() {
    need!(is_root() || !Stockade::running().has_root_user(), "none was written by a user with a uid range");
    for (version, of_root, of_user) in WRITTEN {
        let stockade = Stockade::new();
        fs::write(stockade.path("written"), if is_root() { of_root } else { of_user }).unwrap();
        stockade.on_host("tar --xattrs --xattrs-include='*' --numeric-owner --no-overwrite-dir -xpf written");
        assert_eq!(version_of(&stockade), version);
        let key = format!("Authorization: Bearer {}", stockade.on_host("cat api-key").trim());
        let first = stockade.json(&["ps", "--all", "worked"])["items"][0]["process"].take();
        assert_eq!(stockade.ok(&["logs", "worked", first.as_str().unwrap()]), "said\n");
        has_all(&stockade, &key);
        assert_eq!(version_of(&stockade), WRITTEN[WRITTEN.len() - 1].0, "run scripts/write-format for the new version");
        stockade.ok(&["receipt", "verify", "receipt.json", "--key", "audit.pem"]);
        stockade.ok(&["import", "export.tar", "--name", "imported"]);
        assert_eq!(stockade.stdout("imported", "cat edited ~/own"), "new\nmine\nlater\n");
        if version >= 7 {
            let restored = Stockade::new();
            restored.ok(&["backup", "restore", stockade.path("backup.tar").to_str().unwrap()]);
            has_all(&restored, &key);
        }
    }
}

#[test]
fn newer_data_is_refused_and_left_as_it_is() {
    let stockade = Stockade::running();
    let id = stockade.create(&[]);
    stockade.stdout(&id, "echo kept > /dev/shm/file");
    stockade.end_server(Signal::TERM);
    let (version, database) =
        (version_of(&stockade), rusqlite::Connection::open(stockade.data().join("stockade.db")).unwrap());
    database.pragma_update(None, "user_version", version + 1).unwrap();
    assert!(stockade.refused(&["ls"]).contains("upgrade Stockade"));
    assert_eq!(version_of(&stockade), version + 1);
    database.pragma_update(None, "user_version", version).unwrap();
    assert_eq!(stockade.stdout(&id, "cat /dev/shm/file"), "kept\n");
}
