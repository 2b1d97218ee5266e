//! OpenSSH into a sandbox, and the command line through SSH to another machine.

use std::fs;

use crate::harness::*;

/// `ssh` finds its configuration by the user's entry in `/etc/passwd`, not by `HOME`.
const TOOLS: &str = r#"for tool in ssh scp sftp; do eval "$tool() { command $tool -F ~/.ssh/config \"\$@\"; }"; done"#;

fn with_sandbox() -> Stockade {
    let stockade = Stockade::running();
    stockade.on_host("mkdir .ssh; echo 'Host other' > .ssh/config");
    (0..2).for_each(|_| drop(stockade.ok(&["ssh-config"])));
    stockade.create(&["--name", "Box"]);
    stockade
}

fn script(stockade: &Stockade, script: &str) -> String {
    let mut shell = stockade.program("bash");
    success(shell.env_remove("STOCKADE_DATA_DIR").args(["-ec", &format!("{TOOLS}\n{script}")]).output().unwrap())
}

#[test]
fn commands_have_their_input_outputs_status_and_terminal() {
    let stockade = with_sandbox();
    assert_eq!(stockade.on_host("grep -c Include .ssh/config; tail -1 .ssh/config"), "1\nHost other\n");
    let said = script(
        &stockade,
        r#"ssh Box.stockade 'whoami; echo wrong >&2; exit 3' 2>errors || echo $? $(cat errors)
        head -c 6M /dev/urandom > big; ssh Box.stockade cat < big | cmp - big
        echo 'echo plain' | ssh -T Box.stockade
        printf 'tty; exit\n' | ssh -tt Box.stockade | grep -c /dev/pts
        ssh stranger@Box.stockade true 2>errors || grep -c 'no user' errors
        ssh none.stockade true 2>errors || grep -c 'no sandbox' errors"#,
    );
    assert_eq!(said, "user\n3 wrong\nplain\n1\n1\n1\n");

    let nap = unique_sleep();
    let mut ssh = stockade
        .program("ssh")
        .args(["-F", ".ssh/config", "-tt", "Box.stockade", "sleep", &format!("{nap}s")])
        .spawn()
        .unwrap();
    let is_running = || stockade.ok(&["ps", "Box"]).lines().any(|line| line.contains(&nap) && line.contains("running"));
    wait_for("it runs", is_running);
    ssh.kill().and_then(|()| ssh.wait()).unwrap();
    wait_for("its terminal is hung up", || !is_running());
}

#[test]
fn scp_and_sftp_need_nothing_in_the_image() {
    let stockade = with_sandbox();
    stockade.make_images("image('a', busybox())");
    stockade.ok(&["template", "import", "tiny", "a"]);
    stockade.create(&["--name", "tiny", "--template", "tiny"]);
    let said = script(
        &stockade,
        r#"mkdir -p d/e; head -c 3M /dev/urandom > 'd/e/a b'; chmod 750 d/e/a*; touch -d @1000000000 d/e/a*
        scp -rp d tiny.stockade:/; scp -rp tiny.stockade:/d back; diff -r d back; stat -c '%a %Y' back/e/*
        printf '%s\n' 'mkdir m' 'put d/e/a* m/f' 'rename m/f m/g' 'ln -s g m/link' 'chmod 600 m/g' 'ls -l m' 'rm m/g' \
            | sftp -qb - Box.stockade | grep -v '^sftp>' | awk '{print $1, $3, $NF}' | sed 's, m/, ,'
        ssh Box.stockade readlink m/link
        for step in 'get /proc/self/mem' 'put d/e/a* /proc/self/mem' 'get /proc/self/environ'; do
            echo "$step" | sftp -qb - Box.stockade 2>&1 | grep -c 'Permission denied'; done"#,
    );
    assert_eq!(said, "750 1000000000\n-rw------- user g\nlrwxrwxrwx user link\ng\n1\n1\n1\n");
}

#[test]
fn ports_are_forwarded_into_the_sandbox_and_nothing_out_of_it() {
    in_own_namespaces(|| {
        let stockade = with_sandbox();
        stockade.detach("Box", "echo page > a; python3 -m http.server 8000");
        let said = script(
            &stockade,
            r#"ssh -fN -S master -M -L 9000:localhost:8000 -D 9001 Box.stockade >/dev/null 2>&1; trap 'ssh -S master -O exit x 2>&1' EXIT
            curl -sS --retry 20 --retry-all-errors 127.0.0.1:9000/a; curl -sS --socks5-hostname 127.0.0.1:9001 127.0.0.1:8000/a
            curl -s --socks5-hostname 127.0.0.1:9001 a.test:8000/a || echo refused
            ssh -o ExitOnForwardFailure=yes -R 9002:localhost:9000 Box.stockade true 2>/dev/null || echo refused"#,
        );
        assert!(said.starts_with("page\npage\nrefused\nrefused\n"), "{said}");
    });
}

#[test]
fn an_ssh_url_drives_the_server_of_another_machine() {
    in_own_namespaces(|| {
        let (there, here) = (Stockade::running(), Stockade::new());
        crate::raw_tcp::serve_ssh(&there);
        let (key, hosts) = (there.path("id"), there.path("known_hosts"));
        let wrapper =
            format!("#!/bin/sh\nexec /usr/bin/ssh -F none -i {key:?} -o UserKnownHostsFile={hosts:?} \"$@\"\n");
        // What a login there would find on its PATH.
        let login = format!(
            r#"command="STOCKADE_DATA_DIR={} PATH={} $SSH_ORIGINAL_COMMAND" "#,
            there.data().display(),
            format_args!("{}:/bin", binary().parent().unwrap().display())
        );
        fs::write(there.path("guest/.ssh/authorized_keys"), login + &fs::read_to_string(there.path("id.pub")).unwrap())
            .unwrap();
        fs::write(here.path("ssh"), wrapper).unwrap();
        here.make_project("echo old > a; chmod +x ../ssh");
        let remote = |url: &str, arguments: &[&str]| {
            let path = format!("{}:/usr/bin:/bin", here.path("").display());
            here.command(arguments).env("STOCKADE_URL", url).env("PATH", path).output().unwrap()
        };
        let ok = |arguments: &[&str]| success(remote("ssh://guest@127.0.0.1", arguments));
        ok(&["create", "--name", "far", "--workspace", "project"]);
        assert_eq!(ok(&["exec", "far", "-c", "cat a; echo new > a"]), "old\n");
        ok(&["promote", "far", "--yes"]);
        assert_eq!((here.on_host("cat project/a"), there.ids().len(), here.server_pid()), ("new\n".into(), 1, None));
        assert!(text(&remote("ssh://guest@127.0.0.1:23", &["ls"]).stderr).contains("cannot reach"));
        assert!(text(&remote("ssh://-oProxyCommand=x", &["ls"]).stderr).contains("does not name"));
    });
}
