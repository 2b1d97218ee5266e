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

#[test]
fn neither_an_export_nor_an_import_gets_past_protected_paths() {
    let stockade = Stockade::running();
    stockade.make_project("echo classified > key; echo key > .gitignore; mkdir docs; touch docs/a");
    fs::write(
        stockade.path("p.toml"),
        "[files]\nhidden = ['/workspace/key', '/etc/group']\nread_only = ['/workspace/docs']",
    )
    .unwrap();
    stockade.ok(&["policy", "set", "p", "p.toml"]);
    stockade.work(&["--policy", "p", "--include", "key"], "truncate -s 1T sparse");
    assert!(stockade.refused(&["export", "w", "w.tar"]).contains("sparse"));
    stockade.stdout("w", "rm sparse");
    stockade.ok(&["export", "w", "w.tar"]);
    assert!(!text(&fs::read(stockade.path("w.tar")).unwrap()).contains("classified"));
    stockade.ok(&["import", "w.tar", "--name", "copy", "--policy", "p"]);

    let forge = r#"import hashlib, io, sys, tarfile
inner, old = io.BytesIO(), tarfile.open("w.tar")
with tarfile.open(fileobj=inner, mode="w") as changes:
    for name, kind, link in (word.split(":") for word in sys.argv[2:]):
        entry = tarfile.TarInfo(name); entry.type, entry.linkname = kind.encode(), link; changes.addfile(entry)
parts = {it.name: old.extractfile(it).read() for it in old.getmembers()[:-1]} | {f"changes/{sys.argv[1]}.tar.000000": inner.getvalue()}
with tarfile.open("forged.tar", "w", format=tarfile.GNU_FORMAT) as new:
    for name, content in [*parts.items(), ("sha256.000000", hashlib.sha256(b"".join(parts.values())).hexdigest().encode())]:
        entry = tarfile.TarInfo(name); entry.size = len(content); new.addfile(entry, io.BytesIO(content))"#;
    for (entries, why) in [
        ("root leak:1:etc/group", "does not have"),
        ("root proc:2:tmp", "mounted"),
        ("root etc:2:tmp", "protects"),
        ("workspace docs/planted:0:", "protects"),
        ("workspace way:2:docs way/planted:0:", "does not have"),
    ] {
        success(stockade.program("python3").args(["-c", forge]).args(entries.split(' ')).output().unwrap());
        let said = stockade.refused(&["import", "forged.tar", "--name", "forged", "--policy", "p"]);
        assert!(said.contains(why), "{entries}: {said}");
    }
}
