//! Previews and forwarded ports.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpStream};
use std::process::Stdio;

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::*;

fn serve_site(stockade: &Stockade, id: &str, address: &str, port: u16) {
    stockade.ok(&[
        "exec",
        "--detach",
        id,
        "--",
        "python3",
        "-c",
        include_str!("fixtures/site.py"),
        address,
        &port.to_string(),
    ]);
}

fn fetch(stockade: &Stockade, url: &str, headers: &[&str]) -> Response {
    let mut curl = stockade.curl_url("GET", url);
    Response::of(curl.args(headers.iter().flat_map(|header| ["-H", header])), b"")
}

/// The origin and the token of a new signed URL.
fn sign(stockade: &Stockade, id: &str, port: u16) -> (String, String) {
    let url = stockade.ok(&["url", id, &port.to_string()]);
    url.trim().split_once("/?stockade_token=").map(|(origin, token)| (origin.into(), token.into())).unwrap()
}

#[test]
fn a_signed_url_reaches_any_loopback_port_and_outlasts_the_server() {
    in_own_namespaces(|| {
        let stockade = Stockade::with_config("pool = 0\nport_wait = 100");
        let id = stockade.create(&[]);
        for (address, port) in [("127.0.0.1", 80), ("::1", 8001), ("127.0.1.1", 8002)] {
            let url = stockade.ok(&["url", &id, &port.to_string()]);
            assert!(url.starts_with(&format!("http://{port}-{id}.localhost:")), "{url}");
            // The request comes first, and waits.
            let early = stockade.curl_url("GET", url.trim()).stdout(Stdio::piped()).spawn().unwrap();
            wait_for("it has come", || {
                !stockade
                    .query(&format!("SELECT id FROM operations WHERE kind = 'connect' AND detail = '{port}'"))
                    .is_empty()
            });
            serve_site(&stockade, &id, address, port);
            assert!(success(early.wait_with_output().unwrap()).contains(r#""path": "/""#));
        }
        let (origin, token) = sign(&stockade, &id, 80);
        stockade.end_server(Signal::KILL);
        stockade.ok(&["ls"]);
        fetch(&stockade, &format!("{origin}/?stockade_token={token}"), &[]).expect(200);
        let api = origin.replace(&format!("80-{id}."), "");
        fetch(
            &stockade,
            &format!("{api}/api/v1/sandboxes?stockade_token={token}"),
            &[&format!("Cookie: stockade_token={token}")],
        )
        .error(401, "unauthenticated");
    });
}

#[test]
fn a_preview_is_private_and_never_sees_a_credential() {
    in_own_namespaces(|| {
        let mut stockade = Stockade::new();
        let api = stockade.serve();
        let (id, other) = (stockade.create(&["--public-port", "81"]), stockade.create(&[]));
        [80, 81].into_iter().for_each(|port| serve_site(&stockade, &id, "0.0.0.0", port));
        stockade.stdout(&id, "for port in 80 81; do until (: </dev/tcp/127.0.0.1/$port); do sleep 0.1; done; done");
        let ((origin, token), (other_origin, other_token)) = (sign(&stockade, &id, 80), sign(&stockade, &other, 80));
        let (key, cookie) =
            (format!("Authorization: Bearer {ADMIN_KEY}"), format!("Cookie: a=1; stockade_token={token}"));
        let routed = [format!("Stockade-Sandbox: {id}"), "Stockade-Port: 80".into()];
        let stranger = format!("Stockade-Key: {}", stockade.ok(&["key", "create", "--project", "other"]).trim());
        for (url, headers) in [
            (origin.clone(), vec![]),
            (origin.replace(&id, "0123"), vec![]),
            (format!("{origin}/?stockade_token={other_token}"), vec![]),
            (format!("{origin}/?stockade_token={}", sign(&stockade, &id, 81).1), vec![]),
            (format!("{origin}/?stockade_token=9{token}"), vec![]),
            (origin.clone(), vec![cookie.as_str(), &format!("Origin: {other_origin}")]),
            (origin.clone(), vec![&cookie, "Sec-Fetch-Site: same-site", "Sec-Fetch-Dest: script"]),
            (api.clone(), vec![&routed[0], &routed[1], &cookie]),
        ] {
            fetch(&stockade, &url, &headers).error(401, "unauthenticated");
        }
        fetch(&stockade, &origin, &[&stranger]).error(404, "sandbox_not_found");

        for (url, headers) in [
            (format!("{origin}/p?a=1&stockade_token={token}"), vec![]),
            (
                format!("{origin}/p?a=1"),
                vec![cookie.as_str(), &format!("Origin: {}", origin.replacen("80-", "81-", 1))],
            ),
            (format!("{origin}/p?a=1"), vec![&key]),
            (format!("{origin}/p?a=1"), vec![&format!("Stockade-Key: {ADMIN_KEY}"), "Authorization: Basic app"]),
            (format!("{api}/p?a=1"), vec![&routed[0], &routed[1], &key]),
            (format!("{api}/p?a=1"), vec![&routed[0], &routed[1], &format!("Stockade-Token: {token}")]),
            (format!("{}/p?a=1", origin.replacen("80-", "81-", 1)), vec![]),
        ] {
            let response = fetch(&stockade, &url, &headers);
            let seen = response.expect(200);
            assert!(
                seen["path"] == "/p?a=1"
                    && ![&token, ADMIN_KEY, "stockade"].iter().any(|it| seen.to_string().contains(it)),
                "{seen}"
            );
            assert_eq!(seen["headers"]["authorization"] == "Basic app", headers.contains(&"Authorization: Basic app"));
            assert!(response.headers.contains("session=1") && !response.headers.contains("forged"));
        }

        let page =
            fetch(&stockade, &format!("{origin}//evil.test/?stockade_token={token}"), &["Sec-Fetch-Dest: document"]);
        assert!(page.status == 302 && page.headers.contains("location: /evil.test/\r\n"), "{}", page.headers);
        assert!(
            page.headers.contains(&format!("set-cookie: stockade_token={token}")) && page.headers.contains("httponly")
        );
        let brief = stockade.ok(&["url", "--ttl", "1", &id, "80"]);
        wait_for("it has expired", || fetch(&stockade, brief.trim(), &[]).status != 200);
        assert!(fetch(&stockade, brief.trim(), &[]).error(401, "unauthenticated").contains("expired"));
    });
}

#[test]
fn bodies_events_and_websockets_pass() {
    in_own_namespaces(|| {
        let stockade = Stockade::with_config("pool = 0\nport_wait = 100");
        let id = stockade.create(&[]);
        serve_site(&stockade, &id, "127.0.0.1", 80);
        let (origin, token) = sign(&stockade, &id, 80);
        let url = |path: &str| format!("{origin}{path}?stockade_token={token}");
        assert_eq!(
            Response::of(&mut stockade.curl_url("POST", &url("/")), &vec![7; 20 << 20]).expect(200)["length"],
            20 << 20
        );
        let peers = success(stockade.curl_url("GET", &url("/")).arg(url("/")).output().unwrap());
        let peers: Vec<Value> =
            peers.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()["peer"].clone()).collect();
        assert_eq!(peers[0], peers[1]);
        fetch(&stockade, &url("/crash"), &[]).error(502, "bad_gateway");

        let mut curl = stockade.curl_url("GET", &url("/events")).stdout(Stdio::piped()).spawn().unwrap();
        let mut events =
            BufReader::new(curl.stdout.take().unwrap()).lines().map(Result::unwrap).filter(|it| !it.is_empty());
        assert_eq!(events.next().unwrap(), "data: first");
        stockade.stdout(&id, "touch go");
        assert_eq!(events.collect::<Vec<_>>(), ["data: second"]);
        assert!(curl.wait().unwrap().success());

        let stream =
            TcpStream::connect(("127.0.0.1", origin.rsplit(':').next().unwrap().parse::<u16>().unwrap())).unwrap();
        let (mut socket, _) = tungstenite::client(url("/socket").replacen("http", "ws", 1), stream).unwrap();
        socket.send("hello".into()).unwrap();
        assert_eq!(socket.read().unwrap().to_text().unwrap(), "HELLO");
    });
}

#[test]
fn a_closed_port_has_its_code_and_a_request_wakes_a_stopped_sandbox() {
    let stockade = Stockade::with_config("pool = 0\nport_wait = 0.2");
    let id = stockade.create(&["--name", "asleep", "--idle", "1"]);
    wait_for("it has stopped", || stockade.inspect(&id)["state"] == "stopped");
    let closed = stockade.request_with("Host: 8000-asleep.localhost", "GET", "//", "");
    assert!(
        closed.error(503, "port_not_open").contains("port 8000 is not open") && closed.headers.contains("retry-after")
    );
    stockade.request_with("Host: 99999-asleep.localhost", "GET", "//", "").error(400, "invalid_request");
    stockade.request("GET", "/sandboxes/asleep/ports/1/tcp", "").error(400, "invalid_request");
    stockade.request("POST", "/sandboxes/asleep/ports/0/url", "").error(400, "invalid_request");
}

#[test]
fn forward_carries_raw_tcp_both_ways_and_keeps_the_sandbox_in_use() {
    in_own_namespaces(|| {
        let stockade = Stockade::with_config("pool = 0\nport_wait = 100");
        let id = stockade.create(&["--idle", "2"]);
        // It greets, echoes, and has the last word after its client's end.
        let echo = "import socketserver as s, shutil\nclass H(s.StreamRequestHandler):\n def handle(h): h.wfile.write(b'hi'); \
                    shutil.copyfileobj(h.rfile, h.wfile); h.wfile.write(b'bye')\ns.ThreadingTCPServer(('127.0.0.1', 5432), H).serve_forever()";
        stockade.exec(&id, json!({ "command": "python3 -c \"$ECHO\" &", "env": { "ECHO": echo } }));
        let mut forward =
            stockade.command(&["forward", &id, "5432"]).stdout(Stdio::piped()).stderr(Stdio::null()).spawn().unwrap();
        let address = BufReader::new(forward.stdout.take().unwrap()).lines().next().unwrap().unwrap();
        assert_eq!(address, "127.0.0.1:5432");
        let mut held = TcpStream::connect(&address).unwrap();
        held.read_exact(&mut [0; 2]).unwrap();

        std::thread::scope(|scope| {
            for seed in 0..4 {
                let address = &address;
                scope.spawn(move || {
                    let (mut sent, mut got, stream) =
                        (vec![0; 8 << 20], Vec::new(), TcpStream::connect(address).unwrap());
                    fastrand::Rng::with_seed(seed).fill(&mut sent);
                    std::thread::scope(|scope| {
                        scope.spawn(|| {
                            (&stream).write_all(&sent).and_then(|()| stream.shutdown(Shutdown::Write)).unwrap()
                        });
                        (&stream).read_to_end(&mut got).unwrap();
                    });
                    assert!(got == [b"hi", &sent[..], b"bye"].concat());
                });
            }
        });
        for _ in 0..2 {
            let expiry = stockade.inspect(&id)["expires_at"].clone();
            wait_for("the idle time has been renewed", || stockade.inspect(&id)["expires_at"] != expiry);
        }
        drop(held);
        wait_for("it has gone idle", || stockade.ids().is_empty());
        drop(TcpStream::connect(&address).unwrap());
        assert_eq!(forward.wait().unwrap().code(), Some(125));
    });
}

#[test]
fn serve_speaks_tls_to_the_client_and_for_previews() {
    in_own_namespaces(|| {
        let mut stockade = Stockade::new();
        let make = "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=test -keyout data/key.pem -out data/cert.pem \
                    -addext basicConstraints=CA:FALSE -addext subjectAltName=IP:127.0.0.1,DNS:*.previews.test";
        success(stockade.program("openssl").args(make.split_whitespace()).output().unwrap());
        assert!(stockade.refused(&["serve", "--tls-cert", "data/cert.pem"]).contains("--tls-key"));
        assert!(
            stockade.refused(&["serve", "--tls-cert", "data/key.pem", "--tls-key", "data/key.pem"]).contains("key.pem")
        );
        stockade
            .configure("tls_cert = \"cert.pem\"\ntls_key = \"key.pem\"\ndomain = \"previews.test\"\nport_wait = 100");
        let api = stockade.serve();
        let remote = |arguments: &[&str], trusted: &str| {
            let mut client = stockade.command(arguments);
            client
                .env("STOCKADE_URL", &api)
                .env("STOCKADE_API_KEY", ADMIN_KEY)
                .env("SSL_CERT_FILE", trusted)
                .output()
                .unwrap()
        };
        assert!(api.starts_with("https://") && text(&remote(&["ls"], "/dev/null").stderr).contains("certificate"));
        let id = success(remote(&["create"], "data/cert.pem")).trim().to_owned();
        serve_site(&stockade, &id, "127.0.0.1", 80);
        let url = success(remote(&["url", &id, "80"], "data/cert.pem"));
        assert!(url.starts_with(&format!("https://80-{id}.previews.test:")), "{url}");
        let response = Response::of(
            stockade.curl_url("GET", url.trim()).args(["--cacert", "data/cert.pem", "--connect-to", "::127.0.0.1:"]),
            b"",
        );
        assert!(
            response.expect(200)["headers"]["x-forwarded-proto"] == "https" && response.headers.contains("; secure")
        );
    });
}
