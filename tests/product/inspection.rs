//! Requests that the proxy decides one by one, caps, and an upstream proxy.

use std::time::Instant;

use rustix::process::Signal;
use serde_json::json;

use crate::harness::*;

const INSPECT: &str = "network = [{ host = 'a.test', ports = [80, 443, 8443, 9443], inspect = true }]\n";
const STATUS: &str = "curl -s -o /dev/null -w '%{http_code} ' --path-as-is";

#[test]
fn unmodified_clients_pass_inspection_by_either_version_of_http() {
    in_own_namespaces(|| {
        let (stockade, site) = Site::with_server("");
        let files =
            "git init -q r; cd r; echo hello > f; git add f; git -c user.name=a -c user.email=a@a.test commit -qm a
                     git update-server-info; head -c 20M /dev/urandom > ../big; cksum < ../big";
        let sum = success(stockade.program("sh").args(["-ec", files]).output().unwrap());
        let id = stockade.create_under(INSPECT, &[]);
        let strict = "import ssl, urllib.request as u; c = ssl.create_default_context(); c.verify_flags |= ssl.VERIFY_X509_STRICT";
        for (client, version) in [
            ("curl -sS http://A.test/page", "1.1"),
            ("curl -sS https://A.test./page", "2.0"),
            ("curl -sS --http1.1 https://a.test/page", "1.1"),
            ("curl -sS --http1.0 https://a.test/page", "1.1"),
            ("curl -sS --http2 https://a.test:8443/page", "1.1"),
            (
                &format!(
                    r#"python3 -c "{strict}; print(u.urlopen('https://a.test/page', context=c).read().decode(), end='')""#
                ),
                "1.1",
            ),
            (r#"node -e "fetch('https://a.test/page').then(r => r.text()).then(t => process.stdout.write(t))""#, "1.1"),
            ("git clone -q https://a.test/r/.git && cat r/f", "2.0"),
        ] {
            assert_eq!(stockade.stdout(&id, client), "hello\n", "{client}");
            assert_eq!(site.requests()[0]["version"], version, "{client}");
        }
        assert!(stockade.stdout(&id, "curl -sv https://a.test/page 2>&1").contains("Stockade egress CA"));
        stockade.end_server(Signal::KILL);
        for options in ["http://a.test", "https://a.test", "--http1.1 https://a.test", "https://a.test:8443"] {
            site.requests();
            let script = format!(
                "curl -sS {options}/big | tee big | cksum; curl -sS -o /dev/null -T big {options}/echo; curl -sS -o /dev/null -T - {options}/echo < big"
            );
            assert_eq!(stockade.stdout(&id, &script), sum, "{options}");
            assert!(site.requests()[1..].iter().map(|it| &it["body"]).eq([&json!(20 << 20); 2]), "{options}");
        }
        let many = "curl -sS -Z --parallel-max 90 'https://a.test:8443/page?[1-300]' 2>/dev/null | uniq -c";
        assert_eq!(stockade.stdout(&id, many).trim(), "300 hello");
    });
}

#[test]
fn replies_stream_websockets_carry_and_a_broken_reply_stays_broken() {
    in_own_namespaces(|| {
        let (stockade, _site) = Site::with_server("");
        let id = stockade.create_under(INSPECT, &[]);
        for url in ["http://a.test", "https://a.test", "https://a.test:8443"] {
            // The rest comes only once the first line has been seen.
            let script = format!(
                "curl -sSN {url}/stream | (read first; curl -sS {url}/release; echo $first $(cat)); ! curl -s {url}/broken >&2"
            );
            assert_eq!(stockade.stdout(&id, &script), "first last\n", "{url}");
        }
        assert_eq!(stockade.ok(&["exec", &id, "--", "python3", "-c", WEBSOCKET, "plain"]), "101 plain 100000\n");
    });
}

#[test]
fn early_replies_closed_connections_and_bodies_of_gets_work_as_they_do_directly() {
    in_own_namespaces(|| {
        let (stockade, site) = Site::with_server("");
        let id = stockade.create_under(INSPECT, &[]);
        stockade.stdout(&id, "head -c 20M /dev/zero > big");
        for origin in ["http://a.test", "https://a.test:8443", "--http1.1 https://a.test:8443"] {
            assert_eq!(
                stockade.stdout(&id, &format!("for n in 1 2 3; do {STATUS} -T big {origin}/early; done")),
                "413 ".repeat(3),
                "{origin}"
            );
            assert_eq!(stockade.stdout(&id, &format!("curl -sS {origin}/once {origin}/once")), "ok ok ", "{origin}");
            site.requests();
            stockade.stdout(&id, &format!("echo query | curl -sS -X GET -T - {origin}/echo"));
            assert_eq!(site.requests()[0]["body"], "query\n", "{origin}");
        }
    });
}

#[test]
fn methods_and_paths_hold_however_a_request_is_spelt() {
    in_own_namespaces(|| {
        let (stockade, site) = Site::with_server("");
        let policy = "[[network]]\nhost = 'A.test'\nmethods = ['get']\npaths = ['/echo/open/**']
                      [[network]]\nhost = 'a.test'\npaths = ['/echo/open/admin/**']\naction = 'deny'";
        let id = stockade.create_under(policy, &[]);
        let refused = [
            "/page",
            "/echo/open/../x",
            "/echo/open/%2e%2E/x",
            "/echo/open/..%2fx",
            "/echo/open/..;/x",
            "/echo/open/%252e%252e/x",
            "/echo/open/..%5cx",
            "/echo/opened",
            "/echo/open//admin",
            "/echo/open/ADMIN/",
            "/echo/open/%61dmin",
            "/echo/open -d x",
            "/echo/open -H X-HTTP-Method-Override:DELETE",
            "/echo/open?_method=delete",
            "/echo/open?a;%5Fmethod=delete",
            "/echo/open -H X_HTTP_METHOD:PUT",
            "/echo/open -X CONNECT",
        ];
        for origin in ["http://a.test", "https://a.test", "--http1.1 https://a.test"] {
            let script = refused.map(|rest| format!("{STATUS} {origin}{}", rest.replace(';', "\\;"))).join("\n");
            assert!(
                stockade.sh(&id, &script)["stdout"]
                    .as_str()
                    .unwrap()
                    .split_whitespace()
                    .filter(|it| *it == "403")
                    .count()
                    >= 16
            );
            assert_eq!(site.lines(), [""; 0], "{origin}");
            stockade
                .stdout(&id, &format!("{STATUS} {origin}'/echo/x/..//open/./a%2Fb/?q=/../' -H X-Original-URL:/page"));
            let [arrived] = &site.requests()[..] else { panic!("not one request") };
            assert_eq!(
                (&arrived["url"], &arrived["headers"]["x-original-url"]),
                (&json!("/echo/open/a%2Fb/?q=/../"), &json!(null))
            );
        }

        let result = stockade.sh(&id, "curl -s -d x https://a.test/echo/new");
        let rule = r#"{ host = "a.test", ports = [443], methods = ["POST"], paths = ["/echo/new"] }"#;
        let denial = json!({ "host": "a.test", "port": 443, "method": "POST", "path": "/echo/new", "reason": "no rule allows it", "allow": "a.test:443", "rule": rule });
        assert!(result["denied"] == json!([denial]) && result["stdout"].as_str().unwrap().contains(rule), "{result}");
        let id = stockade.create_under(&format!("network = [{rule}]"), &[]);
        assert_eq!(stockade.stdout(&id, &format!("{STATUS} -d x https://a.test/echo/new")), "200 ");
    });
}

#[test]
fn another_host_another_protocol_and_an_untrusted_certificate_are_refused() {
    in_own_namespaces(|| {
        let (stockade, site) = Site::with_server("");
        let id = stockade.create_under(INSPECT, &["--allow", "b.test"]);
        for origin in ["http://a.test", "https://a.test", "--http1.1 https://a.test"] {
            let again = format!("--next {} -w '%{{http_code}} %{{num_connects}} ' {origin}/page", &STATUS[5..]);
            let script = format!("{STATUS} {origin}/page {again} -H Host:b.test {again} -H Host:a.test:1");
            assert_eq!(stockade.stdout(&id, &script), "200 403 0 403 0 ", "{origin}");
            assert_eq!(site.lines(), ["GET /page"]);
        }
        for (command, reason) in [
            ("curl -s --http1.1 --request-target https://b.test/page https://a.test", "`Host`"),
            ("curl -s --connect-to b.test:443:a.test:443 https://b.test/page", "TLS handshake"),
            ("curl -s https://a.test:9443/page", "--upstream-ca"),
            ("curl -s --cacert /usr/share/ca-certificates/*/ISRG_Root_X1.crt --capath /none https://a.test", "ca.pem"),
            ("exec 3<>/dev/tcp/a.test/443; echo SSH-2.0-x >&3; cat <&3", "only HTTP"),
            (r"printf '\0\0\0\0\n\n' | openssl s_client -quiet -connect a.test:443", "only HTTP"),
        ] {
            let result = stockade.sh(&id, command);
            assert!(
                result["denied"][0]["reason"].as_str().is_some_and(|it| it.contains(reason)),
                "{command}: {result}"
            );
        }
        assert_eq!(site.lines(), [""; 0]);
        let result = stockade.sh(&id, "curl -sL 'https://a.test/redirect?to=http://127.0.0.1/page'");
        assert_eq!((&result["exit_code"], site.requests().len()), (&json!(7), 1));
    });
}

#[test]
fn caps_on_bytes_rate_and_requests_hold_with_and_without_inspection() {
    in_own_namespaces(|| {
        let (stockade, site) = Site::with_server("");
        std::fs::write(stockade.path("big"), vec![b'x'; 600_000]).unwrap();
        for rules in [INSPECT, "network = [{ host = 'a.test' }]\n"] {
            let capped = |limit: &str| stockade.create_under(&format!("{rules}[limits]\n{limit}"), &[]);
            let is_refused = |id: &str, command: &str, key: &str| {
                let result = stockade.sh(id, command);
                assert!(
                    result["exit_code"] != 0
                        && result["denied"][0]["reason"].as_str().is_some_and(|it| it.contains(key)),
                    "{rules}: {result}"
                );
            };
            let id = capped("network_received = '1MiB'");
            stockade.stdout(&id, "curl -sSf https://a.test/big -o big");
            stockade.end_server(Signal::TERM);
            stockade.ok(&["ls"]);
            is_refused(&id, "curl -sf https://a.test/big -o big", "network_received");
            assert!(stockade.stdout(&id, "wc -c < big").trim().parse::<u32>().unwrap() <= (1 << 20) - 600_000);
            is_refused(&id, "curl -sf https://a.test/page", "network_received");

            site.requests();
            is_refused(
                &capped("network_sent = '100k'"),
                "head -c 200k /dev/zero | curl -sf -T - https://a.test/echo",
                "network_sent",
            );
            assert!(
                site.requests().iter().all(|it| it["body"]
                    .as_str()
                    .map_or_else(|| it["body"].as_u64().unwrap(), |body| body.len() as u64)
                    <= 100 << 10)
            );

            is_refused(
                &capped("requests_per_minute = 2"),
                "for n in 1 2 3; do curl -sf https://a.test/page; done",
                "requests_per_minute",
            );
            assert_eq!(site.lines().iter().filter(|line| *line == "GET /page").count(), 2);

            // No machine is too slow for this to hold.
            let (id, began) = (capped("network_rate = '1MiB/s'"), Instant::now());
            assert_eq!(
                stockade.stdout(&id, "(curl -sS https://a.test/big & curl -sS http://a.test/big; wait) | wc -c"),
                "1200000\n"
            );
            assert!(began.elapsed().as_millis() > 900);
        }
    });
}

#[test]
fn rules_and_secrets_apply_through_an_upstream_proxy() {
    in_own_namespaces(|| {
        let stockade = Stockade::new();
        let site = Site::start(&stockade);
        // Only the proxy knows where most names are.
        stockade.configure("upstream_ca = '../ca.pem'\nresolve = ['six.test=::1']");
        let proxy = "http://me:p%40ss@127.0.0.1:3128";
        success(
            stockade
                .command(&["ls"])
                .envs([("HTTPS_PROXY", proxy), ("http_proxy", proxy), ("no_proxy", "six.test")])
                .output()
                .unwrap(),
        );
        stockade.set_secret("s", "real-value", &["--host", "a.test:443", "--env", "S"]);
        let id = stockade.create(&["--secret", "s", "--allow", "*:80,8443", "--allow", "b.test"]);
        let seen = |command: &str| {
            let (result, requests) = (stockade.sh(&id, command), site.requests());
            for request in &requests {
                assert_eq!(
                    request["headers"]["proxy-authorization"] == "Basic bWU6cEBzcw==",
                    request["port"] == 3128,
                    "{request}"
                );
            }
            (
                result,
                requests.iter().map(|it| format!("{} {}", it["port"], it["url"].as_str().unwrap())).collect::<Vec<_>>(),
                requests,
            )
        };
        let (_, lines, requests) = seen(r#"curl -sS https://a.test/echo -H "Authorization: $S""#);
        assert_eq!(
            (lines, &requests[1]["headers"]["authorization"]),
            (vec!["3128 a.test:443".into(), "443 /echo".into()], &json!("real-value"))
        );
        assert_eq!(seen("curl -sS https://a.test:8443/page").1, ["3128 a.test:8443", "8443 /page"]);
        assert_eq!(seen("curl -sS http://a.test/page").1, ["3128 http://a.test/page"]);
        assert_eq!(seen("curl -sS http://six.test/page").1, ["80 /page"]);
        assert!(seen("curl -s https://b.test").0["denied"][0]["reason"].as_str().unwrap().contains("403"));
        assert_eq!(
            seen("curl -s https://c.test; curl -s http://db.internal; curl -s https://db.internal:8443").1,
            [""; 0]
        );
        assert_eq!(seen("curl -s -X TRACE http://a.test/echo").1, [""; 0]);
        assert!(!stockade.stdout(&id, "env").contains("3128"));
        assert!(
            stockade
                .refused(&["serve", "--data-dir", "other", "--upstream-proxy", "socks5://127.0.0.1"])
                .contains("http://")
        );
    });
}
