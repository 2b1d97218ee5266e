//! The order of variables, and named shells.

use serde_json::{Value, json};

use crate::harness::*;
use crate::need;

struct Shell<'a>(&'a Stockade, &'a str, &'a str);

impl Shell<'_> {
    fn send(&self, mut request: Value) -> Value {
        request["shell_name"] = json!(self.2);
        self.0.exec(self.1, request)
    }

    /// Its exit code and standard output.
    fn run(&self, command: &str) -> (i64, String) {
        let result = self.send(json!({ "command": command }));
        (result["exit_code"].as_i64().unwrap(), result["stdout"].as_str().unwrap().into())
    }
}

#[test]
fn variables_go_template_then_sandbox_then_command_everywhere() {
    for config in ["pool = 0", "pool = 2"] {
        let stockade = Stockade::with_config(config);
        let id = stockade.create(&[
            "--env",
            "A=sandbox",
            "--env",
            "B=sandbox",
            "--env",
            "LANG=C",
            "--env",
            "PATH=/usr/bin:/bin",
        ]);
        let (script, expected) = (
            r#"echo "<$A $B $LANG $PATH $PWD $STOCKADE_SANDBOX_ID>""#,
            format!("<sandbox x=y C /usr/bin:/bin /tmp {id}>"),
        );
        let python = format!("import os; os.system({script:?})");
        for way in [
            &["exec", &id, "-c", script][..],
            &["exec", "-t", &id, "-c", script],
            &["exec", "--shell-name", "s", &id, "-c", script],
            &["shell", &id],
            &["code", "--sandbox", &id, &python],
        ] {
            let arguments = [&way[..1], &["--env", "B=x=y", "--cwd", "/tmp"], &way[1..]].concat();
            let seen = success(stockade.with_input(&arguments, format!("{script}\n").as_bytes()));
            assert!(seen.contains(&expected), "{way:?}: {seen}");
        }
    }
}

#[test]
fn a_shell_keeps_its_folder_variables_functions_and_virtualenv() {
    let stockade = Stockade::running();
    let id = stockade.create(&[]);
    let (shell, other) = (Shell(&stockade, &id, "dev"), Shell(&stockade, &id, "other"));
    let set_up = "python3 -m venv --without-pip env && . env/bin/activate; mkdir 'a b'; cd 'a b'; export A=$'1\\n\"2'; B=(x 'y z')
                  f() { echo f$1; }; alias g='f 2'; unset LANG; umask 027; set -o pipefail";
    assert_eq!(shell.run(set_up), (0, String::new()));
    stockade.end_server(rustix::process::Signal::KILL);
    stockade.ok(&["ls"]);
    let look = "pwd; printenv A; echo ${B[1]} ${LANG-unset}; g; umask; python -c 'import sys; print(sys.prefix)'; false | true";
    assert_eq!(shell.run(look), (1, "/home/user/a b\n1\n\"2\ny z unset\nf2\n0027\n/home/user/env\n".into()));
    assert_eq!(shell.run("deactivate; cd - >/dev/null").0, 0);
    assert_eq!(shell.run("command -v python3; pwd"), other.run("echo -n $A; command -v python3; pwd"));
    stockade.ok(&["exec", "--shell-name", "dev", &id, "--", "cd", "a b"]);
    assert_eq!(stockade.ok(&["exec", "--shell-name", "dev", &id, "--", "printf", "%s", "it's $PWD"]), "it's $PWD");
    assert_eq!(shell.run("pwd").1, "/home/user/a b\n");
}

#[test]
fn no_command_hangs_a_shell_or_loses_its_state() {
    let (stockade, nap) = (Stockade::running(), unique_sleep());
    let id = stockade.create(&[]);
    let shell = Shell(&stockade, &id, "s");
    assert_eq!(shell.run(&format!("cd /tmp; A=kept; sleep {nap} & echo ok")), (0, "ok\n".into()));
    for (command, code, stdout) in [
        ("cat <<END\nhere\nEND", 0, "here\n"),
        ("cat <<END\nunfinished", 0, "unfinished\n"),
        ("echo 'unclosed", 2, ""),
        ("if true; then", 2, ""),
        ("cat; read", 1, ""),
        ("B=too; exit 9", 9, ""),
        ("trap 'echo bye' EXIT; C=also", 0, "bye\n"),
        ("exec echo replaced", 0, "replaced\n"),
        ("exec >/dev/null 2>&1 3>&-; echo lost", 0, ""),
        ("set -eu; false; echo not", 1, ""),
        ("echo 'unclosed", 2, ""),
        ("false; echo not", 1, ""),
        ("kill -9 $$", 137, ""),
        ("pkill -f no-such-server || echo alive", 0, "alive\n"),
        ("", 0, ""),
    ] {
        assert_eq!(shell.run(command), (code, stdout.into()), "{command}");
    }
    assert_eq!(shell.send(json!({ "command": "D=even; while :; do :; done", "timeout_s": 1 }))["timed_out"], true);
    let doomed = unique_sleep();
    let late = shell.send(json!({ "command": format!("E=now; sleep {doomed}"), "timeout_s": 1 }));
    assert!(late["exit_code"] == 124 && processes_with(&doomed).is_empty());
    let last = shell.send(json!({ "command": "echo ok $PWD $A $B $C $D $E" }));
    assert_eq!([&last["stdout"], &last["stderr"]], ["ok /tmp kept too also even now\n", ""]);
    assert_eq!(processes_with(&nap).len(), 1);
}

#[test]
fn a_calls_own_variables_and_a_detached_commands_changes_do_not_stay() {
    let stockade = Stockade::running();
    let id = stockade.create(&["--env", "A=sandbox"]);
    let shell = Shell(&stockade, &id, "s");
    shell.run("export B=shell");
    let call = json!({ "command": "echo $A $B $C; D=changed", "env": { "A": "1", "B": "2", "C": "3", "D": "4" }, "cwd": "/tmp" });
    assert_eq!(shell.send(call)["stdout"], "1 2 3\n");
    assert_eq!(
        shell.send(
            json!({ "command": "ps -ww -eo args | grep -c 'sec[r]et'; env | grep -c ^__", "env": { "S": "secret" } })
        )["stdout"],
        "0\n0\n"
    );
    std::thread::scope(|scope| {
        scope.spawn(|| shell.run("touch waiting; until [ -e go ]; do sleep 0.01; done"));
        shell.run("until [ -e waiting ]; do sleep 0.01; done; D=$D,beside");
        stockade.stdout(&id, "touch /tmp/go");
    });
    let detached = shell.send(json!({ "command": "echo $B; B=detached", "detach": true }));
    assert_eq!(stockade.ok(&["logs", "-f", &id, detached["process"].as_str().unwrap()]), "shell\n");
    assert_eq!(shell.run("echo $A $B ${C-unset} $D $PWD").1, "sandbox shell unset changed,beside /tmp\n");
}

#[test]
fn a_command_does_not_run_in_the_place_of_a_folder_that_is_gone() {
    let stockade = Stockade::running();
    let id = stockade.create(&[]);
    let shell = Shell(&stockade, &id, "s");
    shell.run("touch precious; mkdir build; cd build; rmdir ../build");
    let refused = shell.send(json!({ "command": "rm -f *" }));
    assert!(refused["exit_code"] == 1 && refused["stderr"].as_str().unwrap().contains("build is gone"));
    assert_eq!(shell.run("ls"), (0, "precious\n".into()));
}

#[test]
fn a_shell_works_without_bash() {
    let stockade = Stockade::running();
    need!(
        stockade.has_root_user() && std::fs::canonicalize("/bin/sh").unwrap().ends_with("dash"),
        "it needs root inside, and dash"
    );
    let id = stockade.create(&[]);
    need!(
        stockade.output(&["exec", "--user", "root", &id, "--", "rm", "/bin/bash"]).status.success(),
        "/bin is read-only"
    );
    let shell = Shell(&stockade, &id, "s");
    assert_eq!(shell.run("cd /tmp; export A=\"it's\"; B='x\ny'; unset LANG; umask 027; set -u; exit 3").0, 3);
    assert_eq!(shell.run("echo 'unclosed").0, 2);
    let result =
        shell.send(json!({ "command": "pwd; printenv A; echo $B $C ${LANG-unset} $-; umask", "env": { "C": "call" } }));
    assert_eq!([&result["stdout"], &result["stderr"]], ["/tmp\nit's\nx y call unset u\n0027\n", ""]);
}
