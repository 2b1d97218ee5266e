//! The way out. Each test has a network namespace of its own, with loopback and no route, and starts its own servers.

use std::io::{Read, Write};
use std::net::{TcpListener, UdpSocket};

use rustix::process::Signal;
use serde_json::json;

use crate::harness::*;

#[test]
fn unmodified_clients_reach_allowed_hosts_also_after_a_restart_and_a_stop() {
    in_own_namespaces(|| {
        let (stockade, _site) = Site::with_server("");
        let repository = "git init -q r; cd r; echo hello > f; git add f; git -c user.name=a -c user.email=a@a.test commit -qm a; git update-server-info
                          head -c 20M /dev/urandom > ../big; cksum < ../big";
        let sum = success(stockade.program("sh").args(["-ec", repository]).output().unwrap());
        let id = stockade.create(&[
            "--name",
            "n",
            "--idle",
            "3",
            "--allow",
            "A.test",
            "--allow",
            "*.wild.test:80",
            "--allow",
            "six.test",
        ]);
        for client in [
            "curl -sS http://a.TEST/page",
            "curl -sS https://a.test/page",
            "curl -sS x.y.wild.test/page",
            "curl -sS six.test/page",
            r#"python3 -c "import urllib.request as u; print(u.urlopen('https://a.test/page').read().decode(), end='')""#,
            r#"node -e "fetch('https://a.test/page').then(r => r.text()).then(t => process.stdout.write(t))""#,
            "git clone -q https://a.test/r/.git && cat r/f",
        ] {
            assert_eq!(stockade.stdout(&id, client), "hello\n", "{client}");
        }
        stockade.end_server(Signal::KILL);
        assert_eq!(stockade.stdout(&id, "curl -sS https://a.test/big | cksum"), sum);
        wait_for("it has stopped", || stockade.inspect(&id)["state"] == "stopped");
        assert_eq!(stockade.stdout(&id, "curl -sS a.test/page; ! curl -s b.test/page"), "hello\n");
    });
}

#[test]
fn raw_tcp_passes_when_the_server_speaks_first_and_nothing_else_arrives() {
    in_own_namespaces(|| {
        let (stockade, _site) = Site::with_server("");
        let (allowed, other, udp) = (
            TcpListener::bind("127.0.0.1:22").unwrap(),
            TcpListener::bind("[::]:23").unwrap(),
            UdpSocket::bind("[::]:22").unwrap(),
        );
        let script = "import socket as s\n\
            c = s.create_connection(('a.test', 22)); print(c.recv(9)); c.send(b'echo'); c.shutdown(1); print(c.makefile().read())\n\
            a = s.gethostbyname('a.test')\n\
            for family, kind, to in [(2, 1, (a, 23)), (10, 1, ('::ffff:' + a, 23)), (10, 1, ('::1', 23)), (2, 1, ('127.0.0.1', 23)), (2, 1, ('127.0.0.53', 53)), (2, 2, (a, 22))]:\n \
              try: c = s.socket(family, kind); c.connect(to); c.send(b'x'); print(c.recv(1))\n \
              except OSError: print('no')";
        std::thread::scope(|scope| {
            scope.spawn(|| {
                let (connection, _) = allowed.accept().unwrap();
                (&connection)
                    .write_all(b"hi")
                    .and_then(|()| std::io::copy(&mut &connection, &mut &connection))
                    .unwrap();
            });
            assert_eq!(
                stockade.ok(&["run", "--allow", "a.test:22", "--", "python3", "-c", script]),
                format!("b'hi'\necho\n{}", "no\n".repeat(6))
            );
        });
        other.set_nonblocking(true).and(udp.set_nonblocking(true)).unwrap();
        assert!(other.accept().is_err() && udp.recv(&mut [0]).is_err());
    });
}

#[test]
fn a_denial_names_the_host_and_the_flag_that_would_allow_it() {
    in_own_namespaces(|| {
        let (stockade, _site) = Site::with_server("");
        let closed = stockade.output(&["run", "--", "curl", "-sS", "a.test/page"]);
        assert!(
            closed.status.code() == Some(6) && text(&closed.stderr).contains("--allow a.test"),
            "{}",
            text(&closed.stderr)
        );

        let policy = "\u{feff}[[network]]\r\nhost = \"*.test\"\r\nports = [443]\r\n[[network]]\r\nhost = \"https://B.test/\"\r\naction = \"deny\"\r\n";
        std::fs::write(stockade.path("policy.toml"), policy).unwrap();
        let id = stockade.create(&["--policy-file", "policy.toml"]);
        let denied = |command: &str| {
            let result = stockade.sh(&id, command);
            assert_eq!(result["stdout"], "", "{command}");
            result["denied"].clone()
        };
        assert_eq!(
            denied("curl -s a.test/page; curl -s a.test"),
            json!([{ "host": "a.test", "port": 80, "reason": "no rule allows it", "allow": "a.test:80" }])
        );
        assert_eq!(denied("curl -s https://b.test/page")[0]["reason"], "rule 2: deny b.test:443");
        // Both names are at one address, so only the name in the handshake tells them apart.
        assert!(
            denied("curl -s --connect-to b.test:443:a.test:443 https://b.test/page")[0]["reason"]
                .as_str()
                .unwrap()
                .contains("TLS")
        );
        assert_eq!(denied("curl -s https://a.test/page >/dev/null"), json!(null));

        assert!(
            stockade
                .ok(&["policy", "explain", "--policy-file", "policy.toml", "a.test"])
                .starts_with("allowed: rule 1")
        );
        assert_eq!(
            stockade.output(&["policy", "explain", "--policy-file", "policy.toml", "b.test"]).status.code(),
            Some(1)
        );
    });
}

#[test]
fn a_denied_name_is_never_looked_up_and_an_allowed_one_cannot_lead_inside() {
    in_own_namespaces(|| {
        let stockade = Stockade::new();
        // Only this test's mount namespace sees these.
        let files = "echo 'nameserver 127.0.0.1\noptions timeout:1 attempts:1' > resolv.conf; echo 127.0.0.1 inside.test > hosts
                     for file in resolv.conf hosts; do mount --bind $file /etc/$file; done";
        success(stockade.program("sh").args(["-ec", files]).output().unwrap());
        let (resolver, _site) = (UdpSocket::bind("127.0.0.1:53").unwrap(), Site::start(&stockade));
        resolver.set_nonblocking(true).unwrap();
        let id = stockade.create(&["--allow", "*.allowed.test", "--allow", "inside.test"]);
        stockade.sh(&id, "curl -s denied.test; getent hosts secret.allowed.test; curl -s secret.allowed.test:81");
        assert!(resolver.recv(&mut [0; 512]).is_err());
        stockade.sh(&id, "curl -s real.allowed.test");
        assert!(resolver.recv(&mut [0; 512]).is_ok());

        for rules in [&["inside.test"][..], &["*"]] {
            let result = stockade
                .request("POST", "/run", &json!({ "allow": rules, "command": "curl -s inside.test/page" }).to_string())
                .expect(200);
            assert!(
                result["stdout"] == "" && result["denied"][0]["reason"].as_str().unwrap().contains("127.0.0.1"),
                "{result}"
            );
        }
        assert_eq!(
            stockade.ok(&[
                "run",
                "--allow",
                "inside.test",
                "--allow",
                "127.0.0.1",
                "--",
                "curl",
                "-s",
                "inside.test/page"
            ]),
            "hello\n"
        );
    });
}

#[test]
fn urgent_data_cuts_nothing_short_and_a_delete_is_no_clean_end() {
    in_own_namespaces(|| {
        let ((stockade, _site), server) = (Site::with_server(""), TcpListener::bind("127.0.0.1:81").unwrap());
        let id = stockade.create(&["--allow", "a.test:81"]);
        let send = "import socket as s, time; c = s.create_connection(('a.test', 81))\n\
                    c.sendall(bytes(1000000)); c.send(b'!', s.MSG_OOB); c.sendall(bytes(1000)); time.sleep(600)";
        stockade.ok(&["exec", "--detach", &id, "--", "python3", "-c", send]);
        let (mut connection, _) = server.accept().unwrap();
        connection.set_read_timeout(Some(std::time::Duration::from_secs(120))).unwrap();
        connection.read_exact(&mut vec![0; 1_001_000]).unwrap();
        stockade.ok(&["rm", &id]);
        assert_eq!(connection.read(&mut [0]).unwrap_err().kind(), std::io::ErrorKind::ConnectionReset);
    });
}
