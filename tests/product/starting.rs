//! What a command starts with. The agent forks for some commands and not for others, which must not show.

use serde_json::json;

use crate::harness::*;
use crate::need;

/// With this many arguments, the agent forks.
const MANY: usize = 2000;

#[test]
fn a_command_starts_the_same_with_or_without_a_fork() {
    let stockade = Stockade::running();
    let id = stockade.create(&[]);
    stockade.stdout(&id, "cd /tmp; mkdir bin; ln -s bin link; echo 'echo $0' >bin/bare; chmod +x bin/bare");
    let state = "import os; print(os.environ['PWD'], os.getuid(), os.getsid(0) == os.getpid(), \
                 sorted(os.listdir('/proc/self/fd')), sorted(os.environ), os.getgroups())";
    let cases = [
        (json!({ "argv": ["python3", "-c", state], "cwd": "/tmp/link" }), "/tmp/bin 1000 True ['0', '1', '2', '3']"),
        (json!({ "argv": ["python3", "-c", state], "env": { "PWD": "/given" } }), "/given 1000"),
        (json!({ "argv": ["sh", "-c", "(yes; echo $? >&2) | true"] }), "141"),
        (json!({ "argv": ["sh", "-c", "kill -USR1 $$"] }), "138"),
        (json!({ "argv": ["bare"], "env": { "PATH": "/none:/tmp/bin" } }), "/tmp/bin/bare"),
        (json!({ "argv": ["sh"], "env": { "PATH": "/tmp/bin" } }), "sh: not found"),
        (json!({ "argv": ["/tmp/bin"] }), "permission denied"),
        (json!({ "argv": ["true"], "cwd": "/none" }), "cannot enter"),
    ];
    for (mut request, expected) in cases {
        let [without, with] = [0, MANY].map(|more| {
            request["argv"].as_array_mut().unwrap().extend(vec![json!("x"); more]);
            let reply = stockade.request("POST", &format!("/sandboxes/{id}/exec"), &request.to_string());
            let reply = reply.expect(reply.status);
            json!([reply["exit_code"], reply["stdout"], reply["stderr"], reply["error"]]).to_string()
        });
        assert!(without == with && with.contains(expected), "{expected}\n{without}\n{with}");
    }
}

#[test]
fn odd_tables_of_users_hold_up_only_the_command() {
    let stockade = Stockade::running();
    need!(stockade.has_root_user(), "only root can change a sandbox's users");
    let id = stockade.create(&[]);
    let as_root =
        |command: &str| stockade.exec(&id, json!({ "command": command, "user": "root" }))["exit_code"].clone();
    assert_eq!(as_root("{ seq 50000; echo late:x:1234:1234::/tmp:/bin/sh; } >>/etc/passwd"), 0);
    assert_eq!(stockade.exec(&id, json!({ "command": "echo $UID $PWD", "user": "late" }))["stdout"], "1234 /tmp\n");

    assert_eq!(as_root("cd /etc; sed -i '/^[0-9]/d' passwd; rm group; mkfifo group"), 0);
    // It waits for a writer until its timeout, which could not end a keeper that waited.
    for timeout_s in [0.001, 0.3] {
        let result = stockade.exec(&id, json!({ "command": "true", "timeout_s": timeout_s }));
        assert_eq!([&result["exit_code"], &result["timed_out"]], [&json!(124), &json!(true)], "{result}");
    }
}
