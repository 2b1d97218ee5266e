//! What a client that knows nothing yet can learn from the server.

use crate::harness::*;
use crate::need;

#[test]
fn every_command_of_llms_txt_gives_what_its_comment_says() {
    in_own_namespaces(|| {
        let mut stockade = Stockade::new();
        let url = stockade.serve();
        let guide = stockade.on_host(&format!("curl -fsS {url}/llms.txt"));
        let lines: Vec<&str> =
            guide.split("```sh\n").skip(1).flat_map(|rest| rest.split("```").next().unwrap().lines()).collect();
        assert!(lines.len() > 20);
        let (mut reply, define) = (String::new(), lines[0]);
        for line in &lines[1..] {
            match line.strip_prefix("# ") {
                Some(expected) => assert!(reply.contains(expected), "{expected} in {reply}"),
                None => {
                    reply =
                        stockade.on_host(&format!("STOCKADE_URL={url} STOCKADE_API_KEY={ADMIN_KEY}; {define}; {line}"))
                }
            }
            assert!(!reply.contains(r#"{"error""#), "{line}: {reply}");
        }
    });
}

#[test]
fn schemathesis_finds_no_fault_and_no_reply_that_the_document_lacks() {
    need!(clients().is_some(), NO_CLIENTS);
    in_own_namespaces(|| {
        let mut stockade = Stockade::new();
        stockade.configure("port_wait = '1ms'\nmax_sandboxes = 40");
        let url = stockade.serve();
        stockade.create(&["--name", "s"]);
        std::fs::copy(client_test("schemathesis.toml"), stockade.path("schemathesis.toml")).unwrap();
        let (examples, phases) = if std::env::var_os("STOCKADE_TEST_LONG").is_some() {
            ("50", "coverage,fuzzing")
        } else {
            ("3", "fuzzing")
        };
        let mut run = stockade.python("newest");
        run.arg(clients().unwrap().join("newest/bin/schemathesis")).args([
            "run",
            &format!("{url}/openapi.json"),
            "-n",
            examples,
        ]);
        run.args(["--phases", phases]).env("SCHEMATHESIS_HOOKS", client_test("schemathesis_hooks.py"));
        assert!(
            success(run.args(["-H", &format!("Authorization: Bearer {ADMIN_KEY}")]).output().unwrap())
                .contains("passed")
        );
    });
}
