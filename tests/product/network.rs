//! The way out. Each test has a network namespace of its own, with loopback and no route, and starts its own servers.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, UdpSocket};
use std::process::{Child, Stdio};

use rustix::process::Signal;
use serde_json::json;

use crate::harness::*;

const PINS: &str = r#"pool = 1
resolve = ["a.test=127.0.0.1", "b.test=127.0.0.1", "x.y.wild.test=127.0.0.1", "six.test=::1"]"#;

/// Serves the test's folder on every loopback address: HTTP on port 80, and TLS on 443 with a certificate of its own.
struct Site(Child);

impl Site {
    fn start(stockade: &Stockade) -> Self {
        let make = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test -keyout key.pem -out cert.pem \
                    -addext subjectAltName=DNS:a.test,DNS:b.test";
        success(stockade.program("openssl").args(make.split_whitespace()).output().unwrap());
        std::fs::write(stockade.path("page"), "hello\n").unwrap();
        let serve = "import http.server as h, socket, ssl, threading\nsocket.getfqdn = str\nclass S(h.ThreadingHTTPServer): address_family = socket.AF_INET6\n\
                     plain, tls = (S(('::', port), h.SimpleHTTPRequestHandler) for port in (80, 443))\n\
                     c = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER); c.load_cert_chain('cert.pem', 'key.pem')\n\
                     tls.socket = c.wrap_socket(tls.socket, server_side=True, do_handshake_on_connect=False)\n\
                     threading.Thread(target=plain.serve_forever).start(); print(flush=True); tls.serve_forever()";
        let mut python = stockade.program("/usr/bin/python3");
        let mut site = python.args(["-c", serve]).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        assert_eq!(BufReader::new(site.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap(), 1);
        Self(site)
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

#[test]
fn unmodified_clients_reach_allowed_hosts_also_after_a_restart_and_a_stop() {
    in_own_namespaces(|| {
        let stockade = Stockade::with_config(PINS);
        let _site = Site::start(&stockade);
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
        stockade.ok(&["cp", "cert.pem", "n:"]);
        for client in [
            "curl -sS http://a.TEST/page",
            "curl -sS --cacert cert.pem https://a.test/page",
            "curl -sS x.y.wild.test/page",
            "curl -sS six.test/page",
            r#"python3 -c "import urllib.request as u; print(u.urlopen('http://a.test/page').read().decode(), end='')""#,
            r#"node -e "fetch('http://a.test/page').then(r => r.text()).then(t => process.stdout.write(t))""#,
            "git clone -q http://a.test/r/.git && cat r/f",
        ] {
            assert_eq!(stockade.stdout(&id, client), "hello\n", "{client}");
        }
        stockade.end_server(Signal::KILL);
        assert_eq!(stockade.stdout(&id, "curl -sS --cacert cert.pem https://a.test/big | cksum"), sum);
        wait_for("it has stopped", || stockade.inspect(&id)["state"] == "stopped");
        assert_eq!(stockade.stdout(&id, "curl -sS a.test/page; ! curl -s b.test/page"), "hello\n");
    });
}

#[test]
fn raw_tcp_passes_when_the_server_speaks_first_and_nothing_else_arrives() {
    in_own_namespaces(|| {
        let stockade = Stockade::with_config(PINS);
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
        let stockade = Stockade::with_config(PINS);
        let _site = Site::start(&stockade);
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
        assert_eq!(denied("curl -sk https://b.test/page")[0]["reason"], "a rule denies it");
        // Both names are at one address, so only the name in the handshake tells them apart.
        assert!(
            denied("curl -sk --connect-to b.test:443:a.test:443 https://b.test/page")[0]["reason"]
                .as_str()
                .unwrap()
                .contains("TLS")
        );
        assert_eq!(denied("curl -sk https://a.test/page >/dev/null"), json!(null));

        assert!(
            stockade
                .ok(&["policy", "explain", "--policy-file", "policy.toml", "a.test"])
                .starts_with("allowed by rule 1")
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
fn a_policy_that_cannot_be_honoured_or_is_beyond_the_key_is_refused() {
    let stockade = Stockade::running();
    std::fs::write(stockade.path("policy.toml"), "[[network]]\nhost = \"a.test\"\nmethods = [\"GET\"]\n").unwrap();
    for arguments in [&["policy", "check", "policy.toml"][..], &["create", "--policy-file", "policy.toml"]] {
        assert!(stockade.refused(arguments).contains("line 3"));
    }
    let create = |body: serde_json::Value| stockade.request("POST", "/sandboxes", &body.to_string());
    create(json!({ "policy": "[[network]]\nhost = \"a.test\"\npaths = [\"/a\"]" })).error(400, "unsupported");
    create(json!({ "policy": "named" })).error(400, "unsupported");
    create(json!({ "allow": ["a b"] })).expect(400);
    let key = format!("Authorization: Bearer {}", stockade.ok(&["key", "create", "--allow-host-template"]).trim());
    stockade.request_with(&key, "POST", "/run", r#"{"allow": ["a.test"], "command": "true"}"#).error(403, "forbidden");
    assert!(stockade.ids().is_empty());
}

#[test]
fn urgent_data_cuts_nothing_short_and_a_delete_is_no_clean_end() {
    in_own_namespaces(|| {
        let (stockade, server) = (Stockade::with_config(PINS), TcpListener::bind("127.0.0.1:80").unwrap());
        let id = stockade.create(&["--allow", "a.test"]);
        let send = "import socket as s, time; c = s.create_connection(('a.test', 80))\n\
                    c.sendall(bytes(1000000)); c.send(b'!', s.MSG_OOB); c.sendall(bytes(1000)); time.sleep(600)";
        stockade.ok(&["exec", "--detach", &id, "--", "python3", "-c", send]);
        let (mut connection, _) = server.accept().unwrap();
        connection.set_read_timeout(Some(std::time::Duration::from_secs(120))).unwrap();
        connection.read_exact(&mut vec![0; 1_001_000]).unwrap();
        stockade.ok(&["rm", &id]);
        assert_eq!(connection.read(&mut [0]).unwrap_err().kind(), std::io::ErrorKind::ConnectionReset);
    });
}
