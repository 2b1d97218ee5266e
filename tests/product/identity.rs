//! Identity tokens, as a service that knows only the issuer sees them through PyJWT.

use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::*;

const AUDIENCE: &str = "https://api.test";

/// Prints, for each token, its claims or the name of the error.
const VERIFIER: &str = "
import json, sys, urllib.request, jwt
issuer, audience, *tokens = sys.argv[1:]
found = json.load(urllib.request.urlopen(issuer + '/.well-known/openid-configuration'))
assert found['issuer'] == issuer
keys = jwt.PyJWKClient(found['jwks_uri'])
def verify(token):
    try:
        key = keys.get_signing_key_from_jwt(token).key
        return jwt.decode(token, key, found['id_token_signing_alg_values_supported'], audience=audience, issuer=issuer)
    except jwt.PyJWTError as error:
        return type(error).__name__
print(json.dumps([verify(token) for token in tokens]))";

fn verify<const N: usize>(stockade: &Stockade, issuer: &str, tokens: [&str; N]) -> [Value; N] {
    let mut python = stockade.program("/usr/bin/python3");
    let verdicts = success(python.args(["-c", VERIFIER, issuer, AUDIENCE]).args(tokens).output().unwrap());
    serde_json::from_str::<Vec<Value>>(&verdicts).unwrap().try_into().unwrap()
}

fn ask_inside(stockade: &Stockade, id: &str, query: &str) -> Value {
    serde_json::from_str(&stockade.stdout(id, &format!("curl -sS \"$STOCKADE_IDENTITY_URL?{query}\""))).unwrap()
}

fn from_inside(stockade: &Stockade, id: &str, more: &str) -> String {
    ask_inside(stockade, id, &format!("audience={AUDIENCE}{more}"))["token"].as_str().unwrap().into()
}

fn from_outside(stockade: &Stockade, id: &str, audience: &str) -> String {
    stockade.ok(&["identity", id, "--audience", audience, "--ttl", "1h"]).trim().into()
}

fn discovery(stockade: &Stockade) -> Value {
    stockade.request("GET", "//.well-known/openid-configuration", "").expect(200)
}

fn lifetime(claims: &Value) -> i64 {
    claims["exp"].as_i64().unwrap() - claims["iat"].as_i64().unwrap()
}

#[test]
fn a_closed_sandboxs_token_verifies_until_it_expires_also_after_a_restart() {
    in_own_namespaces(|| {
        let stockade = Stockade::running();
        let id = stockade.create(&["--task", "build"]);
        let (brief, inside) = (from_inside(&stockade, &id, "&ttl_s=1"), from_inside(&stockade, &id, ""));
        let (outside, elsewhere) = (from_outside(&stockade, &id, AUDIENCE), from_outside(&stockade, &id, "other"));
        let forged = format!("{}.{}", outside.rsplit_once('.').unwrap().0, inside.rsplit_once('.').unwrap().1);
        let issuer = discovery(&stockade)["issuer"].as_str().unwrap().to_owned();

        let [claims, others, elsewhere, forged] = verify(&stockade, &issuer, [&inside, &outside, &elsewhere, &forged]);
        assert_eq!([elsewhere, forged], ["InvalidAudienceError", "InvalidSignatureError"]);
        let subject = format!("project:default:sandbox:{id}");
        for claims in [&claims, &others] {
            let named = ["sub", "project", "sandbox", "task", "template", "tier"].map(|name| claims[name].clone());
            assert_eq!(named, [&subject, "default", &id, "build", "host", &tier()], "{claims}");
        }
        assert!(lifetime(&claims) == 300 && lifetime(&others) == 3600 && claims["jti"] != others["jti"]);
        wait_for("it has expired", || verify(&stockade, &issuer, [&brief]) == ["ExpiredSignatureError"]);

        stockade.ok(&["key", "rotate", "identity"]);
        let newer = from_inside(&stockade, &id, "");
        assert_ne!(newer.split('.').next(), inside.split('.').next());
        assert!(verify(&stockade, &issuer, [&inside, &newer]).iter().all(|claims| claims["sub"] == subject));

        stockade.end_server(Signal::KILL);
        stockade.ok(&["ls"]);
        assert_eq!(verify(&stockade, &issuer, [&inside]), [claims]);
        assert_eq!(verify(&stockade, &issuer, [&from_inside(&stockade, &id, "")])[0]["sandbox"], id);
    });
}

#[test]
fn a_served_token_names_its_project_and_no_other_project_gets_one() {
    in_own_namespaces(|| {
        let mut stockade = Stockade::new();
        let url = stockade.serve();
        let [own, other] = ["acme", "rival"].map(|project| {
            let key = stockade.ok(&["key", "create", "--project", project, "--allow-host-template"]);
            format!("Authorization: Bearer {}", key.trim())
        });
        let post = |header: &str, path: &str, body: Value| {
            let mut curl = stockade.curl_url("POST", &format!("{url}/api/v1/sandboxes{path}"));
            Response::of(curl.args(["-H", header]), body.to_string().as_bytes())
        };
        let id = post(&own, "", json!({})).expect(201)["id"].as_str().unwrap().to_owned();
        let ask = |header: &str| post(header, &format!("/{id}/identity"), json!({ "audience": AUDIENCE }));
        ask(&other).error(404, "sandbox_not_found");
        ask("X: y").error(401, "unauthenticated");
        let command = format!("curl -sS \"$STOCKADE_IDENTITY_URL?audience={AUDIENCE}\"");
        let inside = post(&own, &format!("/{id}/exec"), json!({ "command": command })).expect(200);
        let replies = [ask(&own).expect(200), serde_json::from_str(inside["stdout"].as_str().unwrap()).unwrap()];
        for claims in verify(&stockade, &url, replies.each_ref().map(|reply| reply["token"].as_str().unwrap())) {
            assert!(claims["sub"] == format!("project:acme:sandbox:{id}") && claims.get("task").is_none(), "{claims}");
        }
    });
}

#[test]
fn the_issuer_setting_is_what_tokens_and_discovery_name() {
    in_own_namespaces(|| {
        let stockade = Stockade::new();
        stockade.configure("issuer = 'localhost:7700'");
        assert!(stockade.refused(&["serve"]).contains("not a URL"));
        stockade.configure("pool = 0\nlisten = '127.0.0.1:7700'\nissuer = 'http://localhost:7700'");
        let mut serve = stockade.command(&["serve"]);
        let mut serve = serve.env("STOCKADE_API_KEY", ADMIN_KEY).stderr(std::process::Stdio::null()).spawn().unwrap();
        wait_for("it serves its socket", || stockade.request("GET", "//healthz", "").status == 200);
        let token = from_inside(&stockade, &stockade.create(&[]), "");
        assert_eq!(verify(&stockade, "http://localhost:7700", [&token])[0]["iss"], "http://localhost:7700");
        stockade.end_server(Signal::TERM);
        serve.wait().unwrap();
    });
}

#[test]
fn a_sandbox_chooses_nothing_but_a_sound_audience_and_lifetime() {
    in_own_namespaces(|| {
        let stockade = Stockade::running();
        let id = stockade.create(&[]);
        for (query, named) in [
            ("", "audience"),
            ("audience=", "audience"),
            (&format!("audience={}", "a".repeat(513)), "audience"),
            ("audience=a&ttl_s=0", "ttl_s"),
            ("audience=a&ttl_s=3601", "ttl_s"),
            ("audience=a&ttl_s=-1", "invalid_request"),
            ("audience=a&project=other", "project"),
        ] {
            let reply = ask_inside(&stockade, &id, query);
            assert!(reply["token"].is_null() && reply["error"].to_string().contains(named), "{query}: {reply}");
        }
        assert!(stockade.refused(&["identity", &id, "--audience", "a", "--ttl", "2h"]).contains("3600"));
        assert!(stockade.refused(&["identity", "missing", "--audience", "a"]).contains("missing"));
    });
}
