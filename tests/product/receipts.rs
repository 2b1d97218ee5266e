//! Signed statements of what a sandbox or a task did.

use std::fs;

use base64_simd::STANDARD;
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::*;

#[test]
fn a_receipt_tells_all_and_verifies_with_no_server_after_the_sandbox_is_gone() {
    in_own_namespaces(|| {
        let (stockade, _site) = Site::with_server("");
        stockade.make_project("echo old > a");
        let id = stockade.create(&["--name", "w", "--task", "t", "--workspace", "project", "--allow", "a.test"]);
        stockade.stdout("w", "curl -s a.test/page > a; curl -s b.test; echo done");
        stockade.ok(&["wait", "w", &stockade.detach("w", "echo later")]);
        wait_for("its end is recorded", || stockade.records(&["--kind", "process"]).len() == 2);
        stockade.ok(&["diff", "w"]);
        stockade.ok(&["promote", "w", "--yes"]);
        stockade.ok(&["rm", "w"]);
        stockade.ok(&["run", "--task", "t", "--", "true"]);
        stockade.ok(&["task", "finish", "t", "--outcome", "pass"]);
        for (file, arguments) in
            [("one", &["receipt", "show", "w"][..]), ("task", &["receipt", "t"]), ("key", &["audit", "key"])]
        {
            fs::write(stockade.path(file), stockade.ok(arguments)).unwrap();
        }
        assert!(stockade.refused(&["receipt", "never"]).contains("no sandbox or task"));
        stockade.end_server(Signal::TERM);

        let [one, task] = ["one", "task"].map(|file| stockade.json(&["receipt", "verify", file, "--key", "key"]));
        let it = &one["predicate"]["sandboxes"][0];
        assert_eq!(
            [&one["_type"], &it["id"], &it["complete"], &it["usage"]["commands"]],
            [&json!("https://in-toto.io/Statement/v1"), &json!(id), &json!(true), &json!(2)]
        );
        assert!(it["inputs"]["workspace"].is_string() && it["policies"][0]["policy"].to_string().contains("a.test"));
        let outputs: Vec<_> = it["commands"].as_array().unwrap().iter().map(|it| it["stdout"].clone()).collect();
        assert_eq!(outputs, ["done\n", "later\n"].map(fingerprint));
        assert!(it["hosts"]["a.test:80"]["allowed"] == 1 && it["hosts"]["b.test"]["refused"].as_u64() > Some(0));
        let promoted =
            json!({ "name": format!("{id}/promoted:a"), "digest": { "sha256": fingerprint("hello\n")["sha256"] } });
        assert!(one["subject"].as_array().unwrap().contains(&promoted), "{}", one["subject"]);
        assert_eq!(
            [
                &task["predicate"]["sandboxes"][0],
                &task["predicate"]["usage"]["commands"],
                &task["predicate"]["finished"]["outcome"]
            ],
            [it, &json!(3), &json!("pass")]
        );
        assert!(stockade.ok(&["receipt", "verify", "one", "--key", "key"]).contains("echo later"));

        // As DSSE has it, by a program that knows nothing of Stockade.
        let mut envelope: Value = serde_json::from_slice(&fs::read(stockade.path("one")).unwrap()).unwrap();
        let [payload, signature] = [&envelope["payload"], &envelope["signatures"][0]["sig"]]
            .map(|it| STANDARD.decode_to_vec(it.as_str().unwrap()).unwrap());
        let signed = format!("DSSEv1 28 application/vnd.in-toto+json {} {}", payload.len(), text(&payload));
        fs::write(stockade.path("signed"), signed).and(fs::write(stockade.path("signature"), signature)).unwrap();
        let openssl = "pkeyutl -verify -pubin -inkey key -rawin -in signed -sigfile signature";
        success(stockade.program("openssl").args(openssl.split(' ')).output().unwrap());

        envelope["payload"] = STANDARD.encode_to_string(text(&payload).replace("b.test", "c.test")).into();
        fs::write(stockade.path("one"), envelope.to_string()).unwrap();
        let edited = stockade.output(&["receipt", "verify", "one", "--key", "key"]);
        assert!(edited.status.code() == Some(1) && text(&edited.stderr).contains("edited"));
        assert_eq!(stockade.server_pid(), None);
    });
}

#[test]
fn no_receipt_is_signed_for_an_edited_log_and_one_for_a_part_says_so() {
    let stockade = Stockade::running();
    let id = stockade.create(&[]);
    stockade.sh(&id, "echo hi");
    stockade.ok(&["audit", "rotate"]);
    stockade.verified_log();
    let first = stockade.data().join("audit/0000000000000001.jsonl");
    fs::write(&first, fs::read_to_string(&first).unwrap().replace("echo hi", "echo ho")).unwrap();
    assert!(stockade.refused(&["receipt", &id]).contains("was edited"));
    fs::remove_file(first).unwrap();
    fs::write(stockade.path("part"), stockade.ok(&["receipt", &id])).unwrap();
    assert!(stockade.ok(&["receipt", "verify", "part", "--key", "key"]).contains("NOT IN THIS RECEIPT"));
}
