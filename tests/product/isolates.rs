//! Python and JavaScript on WebAssembly.

use std::fs;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::*;
use crate::need;

const NO_ENGINES: &str = "STOCKADE_TEST_TIERS names no data directory with the isolate tier";
const LANGUAGES: [&str; 2] = ["python", "javascript"];
const SPIN: [&str; 2] = ["print('on')\nwhile True: pass", "console.log('on'); for (;;);"];

macro_rules! with_engines {
    ($stockade:expr) => {{
        let tiers = std::env::var("STOCKADE_TEST_TIERS");
        need!(tiers.is_ok(), NO_ENGINES);
        let stockade = $stockade;
        std::os::unix::fs::symlink(format!("{}/tiers", tiers.unwrap()), stockade.data().join("tiers")).unwrap();
        stockade
    }};
}

#[track_caller]
fn run(stockade: &Stockade, lang: &str, code: &str, mut more: Value) -> Value {
    (more["lang"], more["code"]) = (lang.into(), code.into());
    stockade.request("POST", "/run", &more.to_string()).expect(200)
}

#[track_caller]
fn value(stockade: &Stockade, lang: &str, code: &str) -> String {
    let result = run(stockade, lang, code, json!({}));
    result["value"].as_str().unwrap_or_else(|| panic!("{code}: {result}")).into()
}

fn children(pid: u32) -> Vec<u32> {
    let is_child = |child: &u32| {
        fs::read_to_string(format!("/proc/{child}/status")).is_ok_and(|it| it.contains(&format!("\nPPid:\t{pid}\n")))
    };
    let all = fs::read_dir("/proc").unwrap().filter_map(|entry| entry.ok()?.file_name().to_str()?.parse().ok());
    all.filter(is_child).collect()
}

fn engines(stockade: &Stockade) -> Vec<u32> {
    let is_engine =
        |pid: &u32| fs::read(format!("/proc/{pid}/cmdline")).is_ok_and(|it| text(&it).contains("__isolate"));
    children(stockade.server_pid().unwrap()).into_iter().filter(is_engine).collect()
}

#[test]
fn without_its_engines_it_is_an_error_with_the_remedy_and_a_wrong_package_installs_nothing() {
    let stockade = Stockade::running();
    assert!(stockade.refused(&["code", "1"]).contains("stockade tier install isolate"));
    assert!(text(&stockade.output(&["doctor"]).stdout).contains("tier install isolate"));
    let wheel = "componentize_py-0.25.1-cp39-abi3-manylinux_2_28_x86_64.whl";
    assert!(stockade.refused(&["tier", "install", "isolate", "--from", "."]).contains(wheel));
    fs::write(stockade.path(wheel), "other").unwrap();
    assert!(stockade.refused(&["tier", "install", "isolate", "--from", "."]).contains("SHA-256"));
    assert_eq!(fs::read_dir(stockade.data().join("tiers")).unwrap().count(), 0);
}

#[test]
fn the_same_code_gives_the_same_result_as_in_a_container() {
    let stockade = with_engines!(Stockade::running());
    let python = [
        "import os, sys; print('é', os.environ['A']); print('b', file=sys.stderr); display(1); {'a': [6 * 7]}",
        "def f(): 1 / 0\nf()",
        "def f(): f()\ntry: f()\nexcept RecursionError: print('deep')",
        "import asyncio; await asyncio.gather(asyncio.sleep(0.01, 1), asyncio.sleep(0, 2))",
        "import sqlite3; d = sqlite3.connect('d'); d.execute('create table t as select 42'); d.commit(); list(d.execute('select * from t'))",
        "import zlib, hashlib, decimal; hashlib.sha256(zlib.decompress(zlib.compress(b'a'))).hexdigest(), decimal.Decimal(1) / 3",
        "import os, shutil, tempfile; d = tempfile.mkdtemp(); os.makedirs(d + '/a/b'); f = open(d + '/a/b/c', 'w+'); f.write('abc')\n\
         f.seek(1); f.truncate(2); shutil.copytree(d + '/a', d + '/x'); os.rename(d + '/x', d + '/y'); shutil.rmtree(d + '/a')\n\
         f.read(), [(r[len(d):], n, m) for r, n, m in os.walk(d)], os.path.getsize(d + '/y/b/c')",
        "import helper; f = open('out/b', 'ab'); f.write(helper.x); open('empty', 'w').close()",
    ];
    let javascript = [
        "console.log('é %d', 4, process.env.A, [1, 'a'], {a: {b: null}}); console.error(new Map([[1, 2n]])); display(1); 'x'",
        "class Odd extends Error {}; throw new Odd('no')",
        "{a: 1}",
        "const URL = 1, Map = 2; await new Promise((done) => setTimeout(done, 5, [URL, Map]))",
        "function f() { f() }; try { f() } catch (error) { error.name }",
        "[new URL('../b?c=d e', 'http://a.test/x/y').href, Buffer.from('é').toString('base64'), structuredClone(new Set([1]))]",
        "const fs = await import('node:fs'); fs.appendFileSync('out/b', require('fs').readFileSync('helper.py')); fs.readdirSync('out')",
        "try { require('fs').readFileSync('none') } catch (error) { error.code }",
        "const p = require('path'); [Buffer.from('_w', 'base64').toString('hex'), Buffer.alloc(2, 97).toString('utf8', 1), p.basename('a/b.c', '.c'), p.dirname('./a/b')]",
    ];
    let files = json!([{ "path": "helper.py", "text": "x = b'\\xfe'" }, { "path": "out/b", "data": "/w==" }]);
    for (lang, code) in python.map(|it| ("python", it)).into_iter().chain(javascript.map(|it| ("javascript", it))) {
        let [isolate, container] = ["isolate", "container"].map(|tier| {
            let more = json!({ "tier": tier, "env": { "A": "a" }, "files": files, "collect": ["out/b", "out", "empty", "none"] });
            let mut result = run(&stockade, lang, code, more);
            assert!(result["duration_ms"].take().is_u64() && result["files"][0]["path"] == "out/b");
            let trace = result.pointer_mut("/exception/traceback").map(Value::take);
            assert!(trace.is_none_or(|it| it.as_str().unwrap().contains("<call-1>")), "{code}");
            result
        });
        assert_eq!(isolate, container, "{code}");
        assert_eq!(isolate["exit_code"] == 1, code.contains("1 / 0") || code.contains("throw"), "{isolate}");
    }
    assert!(stockade.ids().is_empty());
}

#[test]
fn each_call_is_new_and_what_needs_a_machine_names_the_tier() {
    let stockade = with_engines!(Stockade::running());
    let marks = [
        "import os, builtins; seen = hasattr(builtins, 'a') or os.path.exists('a'); builtins.a = open('a', 'w'); seen",
        "const fs = require('fs'), seen = Boolean(globalThis.a) || fs.existsSync('a'); a = 1; fs.writeFileSync('a', ''); seen",
    ];
    for (lang, code) in LANGUAGES.into_iter().zip(marks) {
        assert!((0..5).all(|_| value(&stockade, lang, code).to_lowercase() == "false"));
        // A spare gets ready for these, and is left for the next.
        let refused = json!({ "lang": lang, "code": code, "limits": { "cpus": 0.5 } }).to_string();
        for _ in 0..3 {
            stockade.request("POST", "/run", &refused).error(400, "unenforceable_limit");
        }
        assert_eq!(value(&stockade, lang, code).to_lowercase(), "false");
    }
    let key = "(await crypto.subtle.exportKey('jwk', await crypto.subtle.generateKey({name: 'AES-GCM', length: 128}, true, ['encrypt']))).k";
    let random = [("python", "import random; random.random()"), ("python", "import uuid; uuid.uuid4()")];
    for (lang, code) in
        random.into_iter().chain(["Math.random()", "crypto.randomUUID()", key].map(|it| ("javascript", it)))
    {
        assert_ne!(value(&stockade, lang, code), value(&stockade, lang, code));
    }
    let python = [
        "import numpy",
        "import subprocess; subprocess.run('ls')",
        "import os; os.system('ls')",
        "import socket; socket.socket()",
        "import threading; threading.Thread().start()",
    ];
    let javascript = ["require('child_process')", "await import('net')", "import { a } from 'left-pad'"];
    for (lang, code) in python.map(|it| ("python", it)).into_iter().chain(javascript.map(|it| ("javascript", it))) {
        let result = run(&stockade, lang, code, json!({}));
        assert!(result["exception"]["message"].as_str().is_some_and(|it| it.contains("`container` tier")), "{result}");
    }
    assert_eq!(value(&stockade, "python", "import os; sorted(os.listdir('/'))"), "['dev', 'home', 'tmp', 'usr']");
    for refused in [
        &["create", "--tier", "isolate"][..],
        &["run", "--tier", "isolate", "true"],
        &["code", "--tier", "isolate", "--user", "root", "1"],
    ] {
        assert!(stockade.refused(refused).contains("`container` tier"));
    }
}

#[test]
fn limits_on_time_memory_files_and_output_end_only_that_call() {
    let stockade = with_engines!(Stockade::with_config("pool = 0\nmax_process_output = '1M'"));
    let hogs = [
        "a = [bytes([n]) * (1 << 20) for n in range(200)]",
        "a = Array.from({length: 200}, () => new Uint8Array(1 << 20))",
    ];
    let fills = [
        "open('a', 'wb').truncate(20 << 20)",
        "for (let n = 0; n < 20; n++) require('fs').appendFileSync('a', 'a'.repeat(1 << 20))",
    ];
    let floods = ["for _ in range(2000): print('a' * 999)", "for (let n = 0; n < 2000; n++) display('a'.repeat(999))"];
    let large = ["open('a', 'wb').truncate(17 << 20)", "require('fs').writeFileSync('a', new Uint8Array(17 << 20))"];
    for (at, lang) in LANGUAGES.into_iter().enumerate() {
        let late = run(&stockade, lang, SPIN[at], json!({ "timeout_s": 0.3 }));
        assert_eq!([&late["exit_code"], &late["timed_out"]], [&json!(124), &json!(true)]);
        let hog = run(&stockade, lang, hogs[at], json!({ "limits": { "memory_mib": 64 } }));
        assert_eq!([&hog["exit_code"], &hog["oom_killed"]], [&json!(137), &json!(true)]);
        assert_eq!(run(&stockade, lang, fills[at], json!({ "limits": { "disk_mib": 16 } }))["disk_full"], true);
        assert_eq!(run(&stockade, lang, floods[at], json!({}))["exception"]["name"], "TooMuchOutput");
        assert_eq!(run(&stockade, lang, large[at], json!({ "collect": ["a"] }))["exception"]["name"], "TooLarge");
        assert_eq!(run(&stockade, lang, hogs[at], json!({}))["exit_code"], 0);
    }
    let nested = "import json; json.loads('[' * 1000000)";
    assert_ne!(run(&stockade, "python", nested, json!({}))["exit_code"], 0);
    for (lang, code) in LANGUAGES.into_iter().zip(["import os; os._exit(3)", "process.exitCode = 3"]) {
        assert_eq!(run(&stockade, lang, code, json!({}))["exit_code"], 3);
    }
    let lines = stockade.ok(&["code", "for n in range(20000): print(n)"]);
    assert!(lines.lines().eq((0..20000).map(|n| n.to_string())));
    stockade.request("POST", "/run", r#"{"code": "1", "limits": {"cpus": 0.5}}"#).error(400, "unenforceable_limit");
    stockade.request("POST", "/run", r#"{"code": "1", "files": [{"path": "a"}]}"#).error(400, "invalid_request");
    assert!(stockade.ids().is_empty());
}

#[test]
fn its_process_has_no_rights_and_ends_with_its_client_its_sandbox_or_its_server() {
    let stockade = with_engines!(Stockade::running());
    let endings: [&dyn Fn(&str); 4] =
        [&|_| {}, &|id| drop(stockade.ok(&["rm", id])), &|id| drop(stockade.ok(&["stop", id])), &|_| {
            stockade.end_server(Signal::KILL)
        }];
    for (at, end) in endings.into_iter().enumerate() {
        let body = json!({ "lang": "javascript", "code": SPIN[1], "timeout_s": 600 }).to_string();
        let mut call = stockade.lines("POST", "/run/stream", &body);
        let (id, _) = (call.next()["sandbox"].as_str().unwrap().to_owned(), call.next());
        assert!(stockade.refused(&["exec", &id, "true"]).contains("one piece of code"));
        assert!(stockade.refused(&["code", "--sandbox", &id, "1"]).contains("one piece of code"));
        let status = |pid: &u32| fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
        let busy = || {
            children(engines(&stockade)[0])
                .into_iter()
                .filter(|it| status(it).contains("State:\tR"))
                .collect::<Vec<_>>()
        };
        let mut found = Vec::new();
        wait_for("only the call runs", || {
            found = busy();
            found.len() == 1
        });
        for line in ["NoNewPrivs:\t1", "Seccomp:\t2", "CapPrm:\t0000000000000000", "Threads:\t1"] {
            assert!(status(&found[0]).contains(line), "{line}");
        }
        if is_root() {
            assert!(status(&found[0]).contains("Uid:\t65534\t65534\t65534"));
            assert_eq!(fs::read(format!("/proc/{}/environ", found[0])).unwrap(), b"");
            let open = fs::read_dir(format!("/proc/{}/fd", found[0])).unwrap();
            let open: Vec<_> =
                open.map(|it| fs::read_link(it.unwrap().path()).unwrap().display().to_string()).collect();
            let others: Vec<_> = open.iter().filter(|it| *it != "/dev/null" && !it.ends_with(".compiled")).collect();
            assert!(matches!(others[..], [only] if only.starts_with("socket:")), "{open:?}");
        }
        end(&id);
        if [1, 2].contains(&at) {
            while call.next()["type"] != "error" {}
        }
        drop(call);
        wait_for("it has ended", || !is_alive(found[0]));
        wait_for("nothing is left", || stockade.json(&["ls"]).to_string().matches("running").count() == 0);
    }
    assert_eq!(value(&stockade, "javascript", "1"), "1");
    let engine = engines(&stockade)[0];
    let spares = children(engine);
    signal(engine, Signal::KILL);
    wait_for("its spares have ended", || !spares.iter().any(|pid| is_alive(*pid)));
    assert_eq!(value(&stockade, "javascript", "2"), "2");
}

#[test]
fn requests_meet_the_policy_and_get_their_secrets() {
    in_own_namespaces(|| {
        let stockade = with_engines!(Stockade::new());
        let site = Site::start(&stockade);
        stockade.configure(SITE_CONFIG);
        stockade.set_secret("s", "7f3a9c1e5b", &["--host", "a.test", "--env", "S"]);
        let policy = "network = [{ host = 'b.test', methods = ['GET'], paths = ['/page', '/redirect'] }]";
        let python = "import os, urllib.request as u\n\
            def get(url, data=None): return u.urlopen(u.Request(url, data and data.encode(), {'Authorization': os.environ['S']})).read().decode()\n";
        let javascript = "async function get(url, body) {\n\
            const reply = await fetch(url, { body, method: body ? 'POST' : 'GET', headers: { authorization: process.env.S } });\n\
            if (!reply.ok) throw new Error(reply.status); return reply.text() }\n";
        for (lang, prelude) in LANGUAGES.into_iter().zip([python, javascript]) {
            let get = |arguments: &str| {
                run(
                    &stockade,
                    lang,
                    &format!("{prelude}get({arguments})"),
                    json!({ "policy": policy, "secrets": ["s"] }),
                )
            };
            assert_eq!(get("'http://b.test/redirect?to=/page'")["value"], r"'hello\n'");
            assert!(!json!(site.requests()).to_string().contains("7f3a9c1e5b"));
            let echoed = get("'https://a.test/drip', 'sent'")["value"].to_string();
            assert!(echoed.contains("sent") && !echoed.contains("7f3a9c1e5b"), "{echoed}");
            assert_eq!(site.requests()[0]["headers"]["authorization"], "7f3a9c1e5b");
            for (arguments, host) in [
                ("'https://b.test/page', 'x'", "b.test"),
                ("'http://x.y.wild.test/'", "x.y.wild.test"),
                ("'http://127.0.0.1/'", "127.0.0.1"),
            ] {
                let refused = get(arguments);
                assert_eq!(
                    [&refused["exit_code"], &refused["denied"][0]["host"]],
                    [&json!(1), &json!(host)],
                    "{refused}"
                );
            }
            assert!(site.requests().is_empty());
        }
        let identity = "(await (await fetch(process.env.STOCKADE_IDENTITY_URL + '?audience=a')).json())";
        assert!(value(&stockade, "javascript", identity).contains("token"));
    });
}

#[test]
fn one_line_of_policy_moves_a_tool_and_a_receipt_tells_of_the_call() {
    let stockade = with_engines!(Stockade::running());
    let platform = "import sys; sys.platform";
    for (policy, expected) in [
        ("tools.calc.tier = 'isolate'", "'wasi'"),
        ("tools.calc.tier = 'container'", "'linux'"),
        ("tiers = ['container']", "'linux'"),
        ("templates = ['host']", "'linux'"),
        ("templates = ['other']\ntiers = ['isolate']", "'wasi'"),
    ] {
        assert_eq!(run(&stockade, "python", platform, json!({ "tool": "calc", "policy": policy }))["value"], expected);
    }
    assert!(stockade.refused(&["code", "--collect", "a/x", "--collect", "b/x", "1"]).contains("both"));
    let asking = json!({ "code": "1", "policy": "commands = [{ match = 'python *', action = 'ask' }]", "files": [{ "path": "a.py", "text": "" }] });
    let approval = stockade.lines("POST", "/run/stream", &asking.to_string()).next().to_string();
    assert!(approval.contains("a.py") && approval.contains("e3b0c442"), "{approval}");
    let forbidden = json!({ "code": "1", "tier": "isolate", "policy": "tiers = ['container']" });
    stockade.request("POST", "/run", &forbidden.to_string()).error(403, "policy_denied");
    assert!(stockade.output(&["code", "--sandbox", "a", "--tier", "isolate", "1"]).stderr.starts_with(b"error:"));

    fs::write(stockade.path("in"), "abc").unwrap();
    let code = "open('out', 'w').write(open('data').read().upper()); sum(range(1000000))";
    assert_eq!(stockade.ok(&["code", "--task", "t", "--file", "in=data", "--collect", "out", code]), "499999500000\n");
    assert_eq!(fs::read(stockade.path("out")).unwrap(), b"ABC");
    let [asked, ended] = &stockade.records(&["--task", "t", "--kind", "code"])[..] else { panic!("not two records") };
    assert_eq!(asked["detail"]["files"], json!([{ "path": "data", "content": fingerprint("abc") }]));
    assert_eq!(ended["detail"]["collected"], json!([{ "path": "out", "content": fingerprint("ABC") }]));
    assert!(ended["detail"]["cpu_s"].as_f64().unwrap() > 0.0);
    let receipt: Value = serde_json::from_str(&stockade.ok(&["receipt", "t"])).unwrap();
    let statement =
        text(&base64_simd::forgiving_decode_to_vec(receipt["payload"].as_str().unwrap().as_bytes()).unwrap());
    assert!(
        statement.contains(r#""tier":"isolate""#) && statement.contains(&fingerprint("ABC").to_string()),
        "{statement}"
    );
}

#[test]
fn an_engine_that_another_release_compiled_is_compiled_again() {
    let stockade = with_engines!(Stockade::running());
    let (tiers, own) = (stockade.data().join("tiers"), stockade.data().join("tiers/isolate-1"));
    let shared = fs::canonicalize(&own).unwrap();
    fs::remove_file(tiers).and_then(|()| fs::create_dir_all(&own)).unwrap();
    for name in fs::read_dir(&shared).unwrap().map(|entry| entry.unwrap().file_name()) {
        match name == "headers.compiled" {
            true => fs::write(own.join(name), "other").unwrap(),
            false => std::os::unix::fs::symlink(shared.join(&name), own.join(name)).unwrap(),
        }
    }
    assert_eq!(value(&stockade, "javascript", "new Headers({ A: 'b' }).get('a')"), "'b'");
    fs::remove_file(own.join("python.tar")).unwrap();
    assert!(stockade.refused(&["code", "1"]).contains("tier install isolate"));
}
