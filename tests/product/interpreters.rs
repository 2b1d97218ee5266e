//! The code interpreter, end to end. `tests/drivers` has the details of each language.

use std::io::{BufRead, BufReader};
use std::process::Stdio;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::*;
use crate::need;

fn code(stockade: &Stockade, id: &str, lang: &str, code: &str) -> Value {
    stockade.exec(id, json!({ "lang": lang, "code": code }))
}

fn has_node() -> bool {
    ["/usr/bin/node", "/usr/local/bin/node"]
        .iter()
        .any(|path| std::fs::canonicalize(path).is_ok_and(|it| it.starts_with("/usr")))
}

#[test]
fn a_context_keeps_its_state_and_gives_value_output_and_errors() {
    need!(has_node(), "the host has no Node under /usr");
    let stockade = Stockade::running();
    let id = stockade.create(&[]);
    for (lang, set, fail, name) in [
        ("python", "import os, sys; x = 41; print('out'); os.system('echo err >&2'); None", "x.y", "AttributeError"),
        (
            "javascript",
            "let x = await Promise.resolve(41); console.log('out'); console.error('err')",
            "x.y.z",
            "TypeError",
        ),
    ] {
        let first = code(&stockade, &id, lang, set);
        assert_eq!(
            first,
            json!({ "exit_code": 0, "stdout": "out\n", "stderr": "err\n", "duration_ms": first["duration_ms"] })
        );
        let failed = code(&stockade, &id, lang, fail);
        assert!(failed["exit_code"] == 1 && failed["exception"]["name"] == name, "{failed}");
        stockade.end_server(Signal::KILL);
        assert_eq!(stockade.ok(&["code", "--lang", lang, "--sandbox", &id, "x"]), "41\n");
        assert_eq!(code(&stockade, &id, lang, "x + 1")["value"], "42");
        assert_eq!(
            stockade.exec(&id, json!({ "lang": lang, "code": "x", "context": format!("new-{lang}") }))["exit_code"],
            1
        );
        assert_eq!(stockade.ok(&["code", "--lang", lang, "--tier", &tier(), "6 * 7"]), "42\n");
    }
    let mixed = r#"{"lang": "javascript", "code": "1", "context": "python"}"#;
    stockade.request("POST", &format!("/sandboxes/{id}/exec"), mixed).error(400, "invalid_request");
    assert_eq!(stockade.ids(), [id]);
}

#[test]
fn an_interrupt_and_a_timeout_keep_the_context() {
    need!(has_node(), "the host has no Node under /usr");
    let stockade = Stockade::running();
    let id = stockade.create(&[]);
    for (lang, spin) in
        [("python", "print('ready')\nwhile True: pass"), ("javascript", "console.log('ready'); for (;;);")]
    {
        code(&stockade, &id, lang, "x = 42");
        for by_ctrl_c in [true, false] {
            let mut client = stockade.command(&["code", "--lang", lang, "--sandbox", &id, spin]);
            let mut client = client.stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
            BufReader::new(client.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
            if by_ctrl_c {
                signal(client.id(), Signal::INT)
            } else {
                drop(stockade.ok(&["kill", "-s", "INT", &id, lang]))
            }
            assert_eq!(client.wait().unwrap().code(), Some(130));
        }
        let late = stockade.exec(&id, json!({ "lang": lang, "code": spin, "timeout_s": 0.5 }));
        assert_eq!(
            [&late["exit_code"], &late["timed_out"], &late["stdout"]],
            [&json!(124), &json!(true), &json!("ready\n")]
        );
        assert_eq!(code(&stockade, &id, lang, "x")["value"], "42");
    }
}

#[test]
fn an_interpreter_that_ends_says_so_and_the_next_is_new() {
    let stockade = Stockade::running();
    let id = stockade.create(&[]);
    let ended = code(&stockade, &id, "python", "import os; print('last'); os._exit(3)");
    assert!(ended["exit_code"] == 3 && ended["stdout"] == "last\n" && ended["exception"]["name"] == "InterpreterEnded");
    let deaf = "import signal, time; signal.pthread_sigmask(signal.SIG_BLOCK, [2]); signal.signal(2, signal.SIG_IGN); time.sleep(600)";
    assert_eq!(code(&stockade, &id, "python", "1")["restarted"], true);
    assert_eq!(stockade.exec(&id, json!({ "code": deaf, "timeout_s": 0.5 }))["timed_out"], true);
    assert_eq!(code(&stockade, &id, "python", "1")["restarted"], true);
    assert_eq!(code(&stockade, &id, "python", "1")["restarted"], Value::Null);

    let missing = stockade.exec(&stockade.create(&["--env", "PATH=/nowhere"]), json!({ "code": "1" }));
    assert!(
        missing["exit_code"] == 127 && missing["stderr"].as_str().unwrap().contains("python3: not found"),
        "{missing}"
    );
}

#[test]
fn calls_at_once_take_turns_and_a_waiting_interpreter_is_idle() {
    let stockade = Stockade::running();
    let id = stockade.create(&["--idle", "3"]);
    std::thread::scope(|scope| {
        for n in 0..8 {
            let (stockade, id) = (&stockade, &id);
            scope.spawn(move || {
                let source = format!("seen = globals().get('seen', 0) + 1\n#{}\nprint({n})", "x".repeat(200_000));
                assert_eq!(code(stockade, id, "python", &source)["stdout"], format!("{n}\n"));
            });
        }
    });
    assert_eq!(code(&stockade, &id, "python", "seen")["value"], "8");
    let long = code(&stockade, &id, "python", "list(range(100000))");
    assert!(long["value"].as_str().unwrap().len() <= 16_384 && long["truncated"].as_u64() > Some(500_000));
    wait_for("it has gone idle", || stockade.ids().is_empty());
}

#[test]
fn matplotlib_gives_a_picture_and_pandas_a_table() {
    let stockade = Stockade::running();
    let id = stockade.create(&[]);
    let libraries = "import importlib.util as it; all(map(it.find_spec, ['matplotlib', 'pandas']))";
    need!(
        code(&stockade, &id, "python", libraries)["value"] == "True",
        "the host has no matplotlib and pandas under /usr"
    );
    let table = code(&stockade, &id, "python", "import pandas; frame = pandas.DataFrame({'a': [1, 2]}); frame");
    assert!(table["results"][0]["formats"]["text/html"].as_str().unwrap().contains("<table"), "{table}");
    assert_eq!((&table["value"], &table["results"][0]["main"]), (&json!("   a\n0  1\n1  2"), &json!(true)));
    stockade.ok(&[
        "code",
        "--sandbox",
        &id,
        "--save",
        "out",
        "import matplotlib.pyplot as plt; plt.plot(frame.a); plt.show()",
    ]);
    assert!(std::fs::read(stockade.path("out/result-1.png")).unwrap().starts_with(b"\x89PNG"));
}

#[test]
fn a_timeout_ends_the_calls_own_descendants_and_no_others() {
    let (stockade, earlier, own) = (Stockade::running(), unique_sleep(), unique_sleep());
    let id = stockade.create(&[]);
    code(&stockade, &id, "python", &format!("import os, subprocess; subprocess.Popen(['sleep', '{earlier}'])"));
    let late = stockade.exec(&id, json!({ "code": format!("os.system('setsid sleep {own} & sleep 600'); subprocess.run(['sleep', '600'])"), "timeout_s": 1 }));
    assert_eq!((&late["timed_out"], processes_with(&earlier).len()), (&json!(true), 1));
    wait_for("its own have gone", || processes_with(&own).is_empty());
}

#[test]
fn a_call_stays_work_and_keeps_its_timeout_through_a_restart() {
    let stockade = Stockade::running();
    let id = stockade.create(&["--idle", "2"]);
    let route = format!("/sandboxes/{id}/exec");
    let mut call = stockade.lines(
        "POST",
        &format!("{route}/stream"),
        r#"{"code": "x = 42; import time; time.sleep(600)", "timeout_s": 10}"#,
    );
    assert_eq!(call.next()["type"], "started");
    stockade.end_server(Signal::KILL);
    let expiry = stockade.inspect(&id)["expires_at"].clone();
    wait_for("the idle time has been renewed", || stockade.inspect(&id)["expires_at"] != expiry);
    stockade.request("POST", &route, r#"{"code": "x = 1", "timeout_s": 0.1}"#).error(409, "context_busy");
    let abandoned =
        stockade.curl("POST", &route).args(["--max-time", "0.5", "-d", r#"{"code": "x = 2"}"#]).status().unwrap();
    assert!(!abandoned.success());
    assert_eq!(code(&stockade, &id, "python", "x")["value"], "42");
}
