//! Requests, connections and commands that wait for an answer.

use std::io::Write;
use std::net::TcpListener;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::*;

const POLICY: &str = "network = [{ host = 'a.test' }, { host = 'a.test', methods = ['POST'], action = 'ask' }, { host = 'a.test:22', action = 'ask' }]
                      commands = [{ match = 'touch *', action = 'ask' }]";
const POST: &str = "curl -s -o /dev/null -w '%{http_code}' https://a.test/echo -d";

fn waiting(stockade: &Stockade) -> Vec<Value> {
    stockade.request("GET", "/approvals", "").expect(200)["items"].as_array().unwrap().clone()
}

/// Runs shell text, and has `answer` deal with the approval that it causes. Gives the reply to the exec.
fn held(stockade: &Stockade, id: &str, command: &str, answer: impl FnOnce(&str, &Value)) -> Value {
    std::thread::scope(|scope| {
        let exec = scope.spawn(|| {
            stockade.request("POST", &format!("/sandboxes/{id}/exec"), &json!({ "command": command }).to_string())
        });
        wait_for("it waits or has ended", || !waiting(stockade).is_empty() || exec.is_finished());
        let approval = waiting(stockade).pop().expect("nothing was held");
        answer(approval["id"].as_str().unwrap(), &approval);
        serde_json::from_slice(&exec.join().unwrap().body).unwrap()
    })
}

#[test]
fn a_request_is_shown_held_and_sent_once_or_for_good() {
    in_own_namespaces(|| {
        let (stockade, site) = Site::with_server("");
        stockade.set_secret("s", "real-value", &["--host", "a.test", "--env", "S"]);
        let id = stockade.create_under(POLICY, &["--secret", "s"]);
        let result =
            held(&stockade, &id, &format!(r#"{POST} $'\e[2Jbody' -H "Authorization: $S""#), |approval, shown| {
                let subject = &shown["subject"];
                assert_eq!(
                    [&subject["url"], &subject["body"]["text"], &subject["secrets"]],
                    [&json!("https://a.test/echo"), &json!("\x1b[2Jbody"), &json!(["s"])]
                );
                let words = stockade.ok(&["approvals", approval]);
                assert!(
                    words.contains("[2Jbody") && !words.contains('\x1b') && !shown.to_string().contains("real-value"),
                    "{words}"
                );
                assert_eq!(
                    (stockade.stdout(&id, "curl -s https://a.test/page"), site.lines()),
                    ("hello\n".into(), vec!["GET /page".into()])
                );
                stockade.ok(&["approve", approval]);
                assert!(stockade.refused(&["approve", approval]).contains("no approval"));
            });
        let sent = &site.requests()[0];
        assert_eq!(
            [&result["stdout"], &sent["body"], &sent["headers"]["authorization"]],
            ["200", "\x1b[2Jbody", "real-value"]
        );

        let result = held(&stockade, &id, &format!("{POST} x"), |approval, _| drop(stockade.ok(&["deny", approval])));
        assert!(
            result["stdout"] == "403"
                && result["denied"][0]["reason"].as_str().unwrap().contains("was no")
                && site.lines().is_empty()
        );

        held(
            &stockade,
            &id,
            "head -c 1M /dev/urandom > f; curl -s https://a.test/echo --data-binary @f",
            |approval, shown| {
                assert_eq!(shown["subject"]["body"], json!({ "size_bytes": 1 << 20 }));
                let whole = stockade.request("GET", &format!("/approvals/{approval}"), "").expect(200);
                assert_eq!(whole["subject"]["body"]["data"], stockade.stdout(&id, "base64 -w0 f"));
                stockade.ok(&["approve", "--always", approval]);
            },
        );
        stockade.end_server(Signal::KILL);
        assert_eq!(stockade.stdout(&id, &format!("{POST} again")), "200");
        for (id, rest) in
            [(&id, "x --url-query x --request-target /echo/other"), (&stockade.create_under(POLICY, &[]), "x")]
        {
            assert_eq!(
                held(&stockade, id, &format!("{POST} {rest}"), |approval, _| drop(stockade.ok(&["deny", approval])))["stdout"],
                "403"
            );
        }
        assert_eq!(site.lines().len(), 2);
    });
}

#[test]
fn a_departure_a_delete_and_a_new_policy_withdraw_it() {
    in_own_namespaces(|| {
        let (stockade, site) = Site::with_server("");
        let id = stockade.create_under(POLICY, &[]);
        let process = stockade.detach(&id, &format!("{POST} x"));
        wait_for("it waits", || waiting(&stockade).len() == 1);
        stockade.ok(&["kill", &id, &process]);
        wait_for("it is withdrawn", || waiting(&stockade).is_empty());

        let uploads = "head -c 4M /dev/zero > f; sleep 600 | curl -sX POST -T - https://a.test/echo & curl -sZ --data-binary @f 'https://a.test/echo?[1-3]'; wait";
        let process = stockade.detach(&id, uploads);
        wait_for("each whole upload waits, beside one that never ends", || waiting(&stockade).len() == 3);
        stockade.ok(&["kill", &id, &process]);
        stockade.stdout(&id, "rm f");
        wait_for("they are withdrawn", || waiting(&stockade).is_empty());

        let detached =
            stockade.lines("POST", &format!("/sandboxes/{id}/exec"), r#"{"command": "touch a", "detach": true}"#);
        wait_for("it waits", || waiting(&stockade).len() == 1);
        drop(detached);
        wait_for("it is withdrawn", || waiting(&stockade).is_empty());

        let mut events = stockade.lines("POST", &format!("/sandboxes/{id}/exec/stream"), r#"{"command": "touch a"}"#);
        assert_eq!(events.next()["subject"]["command"], "touch a");
        drop(events);
        wait_for("it is withdrawn", || waiting(&stockade).is_empty());

        let result = held(&stockade, &id, &format!("{POST} x"), |_, _| {
            drop(stockade.ok(&["policy", "apply", &id, "--allow", "b.test"]))
        });
        assert!(result["exit_code"] != 0 && waiting(&stockade).is_empty());
        let doomed = stockade.create_under(POLICY, &[]);
        assert_eq!(
            held(&stockade, &doomed, "touch a", |_, _| drop(stockade.ok(&["rm", &doomed])))["error"]["code"],
            "policy_denied"
        );
        let (strict, denial) =
            (stockade.create_under(POLICY, &[]), json!({ "policy": "commands = [{ match = '*', action = 'deny' }]" }));
        let change = |_: &str, _: &Value| {
            drop(stockade.request("PUT", &format!("/sandboxes/{strict}/policy"), &denial.to_string()))
        };
        assert_eq!(held(&stockade, &strict, "touch a", change)["error"]["code"], "policy_denied");
        let large = stockade.sh(
            &stockade.create_under(POLICY, &[]),
            "head -c 17M /dev/zero | curl -s https://a.test/echo --data-binary @-",
        );
        assert!(large["denied"][0]["reason"].as_str().unwrap().contains("16 MiB"));
        assert_eq!((stockade.stdout(&id, "ls"), site.lines()), (String::new(), vec![]));
    });
}

#[test]
fn no_answer_means_no() {
    in_own_namespaces(|| {
        let (stockade, site) = Site::with_server("[approvals]\ntimeout = 1");
        let id = stockade.create_under(POLICY, &[]);
        assert!(stockade.sh(&id, &format!("{POST} x"))["denied"][0]["reason"].as_str().unwrap().contains("in time"));
        let error = stockade.refused(&["exec", &id, "touch", "a"]);
        assert!(error.contains("stockade approve") && error.contains("in time") && site.lines().is_empty(), "{error}");
    });
}

#[test]
fn commands_and_raw_connections_wait_and_only_a_granted_key_approves() {
    in_own_namespaces(|| {
        let (stockade, _site) = Site::with_server("");
        let id = stockade.create_under(POLICY, &[]);
        let [agent, boss, stranger] = [&[][..], &["--allow-approve"], &["--allow-approve", "--project", "other"]]
            .map(|it| stockade.key_header(it));
        let result = held(&stockade, &id, "cd; touch a; ls", |approval, _| {
            let path = format!("/approvals/{approval}/approve");
            stockade.request_with(&agent, "POST", &path, "").error(403, "forbidden");
            stockade.request_with(&stranger, "POST", &path, "").error(404, "approval_not_found");
            assert_eq!(stockade.request_with(&stranger, "GET", "/approvals", "").expect(200)["items"], json!([]));
            assert_eq!(stockade.stdout(&id, "ls"), "");
            stockade.request_with(&boss, "POST", &path, r#"{"scope": "sandbox"}"#).expect(204);
        });
        assert_eq!([&result["stdout"], &stockade.sh(&id, "cd; touch a; ls")["stdout"]], ["a\n"; 2]);
        assert_eq!(
            held(&stockade, &id, "touch b", |approval, _| drop(stockade.ok(&["deny", approval])))["error"]["code"],
            "policy_denied"
        );

        let server = TcpListener::bind("127.0.0.1:22").unwrap();
        let result = held(&stockade, &id, "cat < /dev/tcp/a.test/22", |approval, shown| {
            assert_eq!(shown["subject"], json!({ "type": "connection", "host": "a.test", "port": 22 }));
            assert!(server.set_nonblocking(true).and(server.accept()).is_err());
            stockade.ok(&["approve", approval]);
            server.set_nonblocking(false).and(server.accept()).unwrap().0.write_all(b"hi").unwrap();
        });
        assert_eq!(result["stdout"], "hi");
        assert_eq!(stockade.query("SELECT actor FROM operations WHERE kind = 'approve' AND outcome = 'ok'").len(), 2);
    });
}

#[test]
fn a_webhook_is_told_and_only_a_signed_answer_counts() {
    in_own_namespaces(|| {
        let key = "0123456789abcdef0123456789abcdef";
        let secret = base64_simd::STANDARD.encode_to_string(key);
        let (stockade, site) =
            Site::with_server(&format!("[webhook]\nurl = 'https://b.test/echo/hook'\nsecret = 'whsec_{secret}'"));
        let sign = |id: &str, time: &str, body: &str| {
            let script = r#"printf %s "$1" | openssl dgst -sha256 -hmac "$0" -binary | base64"#;
            format!(
                "v1,{}",
                success(
                    stockade.program("sh").args(["-c", script, key, &format!("{id}.{time}.{body}")]).output().unwrap()
                )
                .trim()
            )
        };
        let answer = |age_s: i64, signed: &str, sent: &str| {
            let time = (jiff::Timestamp::now().as_second() - age_s).to_string();
            let mut curl = stockade.curl("POST", "/approvals/webhook");
            for header in [
                "webhook-id: m".into(),
                format!("webhook-timestamp: {time}"),
                format!("webhook-signature: {}", sign("m", &time, signed)),
            ] {
                curl.args(["-H", &header]);
            }
            Response::of(&mut curl, sent.as_bytes()).status
        };
        let result = held(&stockade, &stockade.create_under(POLICY, &[]), "touch a; ls", |approval, shown| {
            let mut notices = Vec::new();
            wait_for("the webhook has been told", || {
                !notices.is_empty() || {
                    notices = site.requests();
                    false
                }
            });
            let (body, header) =
                (notices[0]["body"].as_str().unwrap(), |name: &str| notices[0]["headers"][name].as_str().unwrap());
            assert_eq!(&serde_json::from_str::<Value>(body).unwrap()["data"], shown);
            assert_eq!(header("webhook-signature"), sign(header("webhook-id"), header("webhook-timestamp"), body));

            let [yes, no] =
                [true, false].map(|approve| json!({ "approval": approval, "approve": approve }).to_string());
            stockade.request("POST", "/approvals/webhook", &yes).error(401, "unauthenticated");
            assert_eq!(
                [
                    answer(0, &no, &yes),
                    answer(600, &yes, &yes),
                    answer(0, body, body),
                    answer(0, &yes, &yes),
                    answer(0, &yes, &yes)
                ],
                [401, 401, 400, 204, 404]
            );
        });
        assert_eq!(result["stdout"], "a\n");
    });
}

#[test]
fn run_asks_in_place_on_a_terminal() {
    in_own_namespaces(|| {
        let (stockade, site) = Site::with_server("");
        std::fs::write(stockade.path("policy.toml"), POLICY).unwrap();
        let tmux = Tmux::start(&stockade);
        for options in ["", "-i", "-it"] {
            let script = format!("touch a; {POST} one; {POST} two; echo; read line; echo got $line.");
            tmux.types(&format!(
                "clear; $S run {options} --policy-file policy.toml -c \"{}\"; echo status $?",
                script.replace('$', "\\$")
            ));
            for (shown, answer) in [("| touch a;", "y"), ("| one", "yes"), ("| two", "n")] {
                wait_for("it asks", || tmux.shows(shown).rsplit(shown).next().unwrap().trim_end().ends_with("[n]"));
                tmux.types(answer);
            }
            tmux.shows("403");
            if !options.is_empty() {
                tmux.types("typed");
                tmux.shows("got typed.");
            }
            tmux.shows("status 0");
            assert_eq!(site.requests().iter().map(|it| &it["body"]).collect::<Vec<_>>(), ["one"]);
        }
        tmux.types("clear; $S run --policy-file policy.toml -- touch b; echo status $?");
        tmux.shows("| touch b");
        stockade.ok(&["deny", waiting(&stockade)[0]["id"].as_str().unwrap()]);
        tmux.shows("status 125");
    });
}
