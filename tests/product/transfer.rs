//! Exports, and imports on another server.

use std::fs;

use serde_json::json;

use crate::harness::*;
use crate::snapshots::{AWKWARD, LISTING, PROJECT};

#[test]
fn a_sandbox_arrives_with_its_files_its_settings_and_its_diff() {
    let (here, there) = (Stockade::running(), Stockade::running());
    here.make_project(PROJECT);
    here.work(&["--env", "A=1", "--label", "k=v", "--allow", "a.test"], AWKWARD);
    let (listing, archive) = (here.stdout("w", LISTING), here.path("w.tar").display().to_string());
    here.ok(&["export", "w", &archive]);
    let imported = there.json(&["import", &archive]);
    let fields = ["name", "state", "labels", "policy", "awaits_review"].map(|field| imported[field].clone());
    assert_eq!(fields, [json!("w"), json!("stopped"), json!({"k": "v"}), json!(null), json!(true)]);
    assert_eq!(there.ok(&["diff", "w"]), here.ok(&["diff", "w"]));
    assert_eq!(there.stdout("w", LISTING), listing);
    assert_eq!(there.stdout("w", "touch more; echo $A; git status --short changed"), "1\n M changed\n");
    assert!(there.refused(&["import", &archive]).contains("already"));

    let whole = fs::read(&archive).unwrap();
    let mut flipped = whole.clone();
    flipped[whole.len() / 2] ^= 1;
    let at = whole.windows(11).position(|it| it == br#""version":1"#).unwrap();
    let later = [&whole[..at + 10], b"9", &whole[at + 11..]].concat();
    for (bytes, why) in [
        (&whole[..whole.len() / 2], "cut off"),
        (&flipped, "digest"),
        (&later, "format 9"),
        (&[7; 600], "not an archive"),
        (&[], "cut off"),
    ] {
        fs::write(there.path("bad"), bytes).unwrap();
        let said = there.refused(&["import", "bad", "--name", "bad"]);
        assert!(said.contains(why), "{said}");
    }
    assert_eq!((there.ids().len(), there.instances().len()), (1, 1));
    wait_for("the export's copy has gone", || here.instances().len() == 1);
}

#[test]
fn an_image_travels_with_its_sandbox_and_needs_the_right_to_bring_it() {
    let (here, there) = (Stockade::running(), Stockade::running());
    here.make_images(r#"image("layout", busybox(), [entry("t"), entry("t/old", "old"), entry("t/a/gone", "x")], [entry("t/.wh.old", ""), entry("t/kept", "kept\n")])"#);
    here.ok(&["template", "import", "box", "layout"]);
    here.ok(&["template", "set", "box", "--start", "echo started > /tmp/mark", "--ready", "test -e /tmp/mark"]);
    let id = here.create(&["--template", "box"]);
    here.ok(&["exec", &id, "-c", "rm /t/a/gone /tmp/mark; echo new > /t/new"]);
    here.ok(&["stop", &id]);
    let archive = here.output(&["export", &id]).stdout;
    assert_eq!(here.inspect(&id)["state"], "stopped");
    let key = there.key_header(&["--project", "p"]);
    Response::of(there.curl("POST", "/imports").args(["-H", &key]), &archive).error(403, "forbidden");

    for stockade in [&here, &there] {
        let imported = Response::of(&mut stockade.curl("POST", "/imports?name=copy"), &archive).expect(201);
        assert_eq!(imported["template_digest"] == here.inspect(&id)["template_digest"], std::ptr::eq(stockade, &here));
        stockade.ok(&["template", "prune"]);
        assert_eq!(
            stockade.ok(&["exec", "copy", "-c", "find /t -type f | sort | xargs cat /tmp/mark"]),
            "started\nkept\nnew\n"
        );
    }
    there.ok(&["snapshot", "create", "copy", "--name", "s"]);
    there.ok(&["rm", "copy"]);
    there.ok(&["template", "prune"]);
    assert_eq!(there.ok(&["run", "--template", "s", "--", "cat", "/t/kept"]), "kept\n");
    there.ok(&["snapshot", "rm", "s"]);
    there.ok(&["template", "prune"]);
    assert_eq!(there.stored_images(), [0; 3]);
}
