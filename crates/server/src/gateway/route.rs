//! What a request says of the worker that it is for. A wrong guess costs only a detour.

use axum::http::request::Parts;
use axum::http::{HeaderMap, Method};
use serde::Deserialize;
use sha2::{Digest, Sha256};
use stockade_api::{PREFIX, SandboxId};

use crate::preview::Domain;
use crate::{e2b, preview};

const SESSION_HEADER: &str = "mcp-session-id";

#[derive(Debug, PartialEq)]
pub enum Aim {
    /// By a key that tells it from every other.
    Sandbox(String),
    /// It makes a sandbox.
    New,
    /// The same worker for the same text, since that has something in memory or on its disk.
    Usual(String),
    Worker(String),
    Any,
}

pub struct Route {
    pub aim: Aim,
    pub is_preview: bool,
    is_mcp: bool,
}

fn text<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

/// Stands for the request's key, and does not give it away.
fn sender(headers: &HeaderMap) -> String {
    let key = ["stockade-key", "authorization", "x-api-key"].iter().find_map(|name| text(headers, name));
    format!("{:.16x}", Sha256::digest(key.unwrap_or_default()))
}

/// A name or a prefix holds only in one project.
fn key_of(headers: &HeaderMap, reference: &str) -> String {
    if SandboxId::is_whole(reference) { reference.into() } else { format!("{} {reference:.80}", sender(headers)) }
}

impl Route {
    /// Takes the gateway's mark off an MCP session's id.
    pub fn of(head: &mut Parts, domain: &Domain) -> Self {
        let (headers, either) =
            (&head.headers, |names: [&str; 2]| names.iter().find_map(|it| text(&head.headers, it)).map(String::from));
        let in_host = domain.label(head.uri.host().or(text(headers, "host")).unwrap_or_default());
        let in_headers = either([preview::PORT_HEADER, e2b::PORT_HEADER])
            .zip(either([preview::SANDBOX_HEADER, e2b::SANDBOX_HEADER]));
        if let Some((port, sandbox)) =
            in_headers.clone().filter(|(port, _)| e2b::is_own_port(port)).or(in_host).or(in_headers)
        {
            return Self {
                aim: Aim::Sandbox(key_of(headers, &sandbox)),
                is_preview: !e2b::is_own_port(&port),
                is_mcp: false,
            };
        }
        let path = head.uri.path();
        let rest = path.strip_prefix(PREFIX).or(path.strip_prefix("/v2")).or(path.strip_prefix("/v3")).unwrap_or(path);
        let (mut parts, is_mcp) = (rest.split('/').skip(1), path == "/mcp");
        let aim = match (parts.next().unwrap_or_default(), parts.next()) {
            ("sandboxes", Some(reference)) => Aim::Sandbox(key_of(headers, reference)),
            ("sandboxes" | "run" | "imports", _) if head.method == Method::POST => Aim::New,
            ("workspaces" | "images" | "templates", _) => Aim::Usual(sender(headers)),
            ("audit" | "dashboard" | "secrets" | "server-keys", _) => Aim::Usual(String::new()),
            ("template-files", _) => {
                head.uri.query().and_then(|it| it.strip_prefix("worker=")).map_or(Aim::Any, |it| Aim::Worker(it.into()))
            }
            _ => match text(headers, SESSION_HEADER).and_then(|it| it.split_once('~')).filter(|_| is_mcp) {
                Some((worker, session)) => {
                    let (worker, session) = (worker.into(), session.parse().ok());
                    if let Some(session) = session {
                        head.headers.insert(SESSION_HEADER, session);
                    }
                    Aim::Worker(worker)
                }
                None => Aim::Any,
            },
        };
        Self { aim, is_preview: false, is_mcp }
    }
}

/// An MCP session is in its worker's memory, so its id names that.
pub fn mark_session(headers: &mut HeaderMap, route: &Route, worker: &str) {
    if let Some(marked) =
        text(headers, SESSION_HEADER).filter(|_| route.is_mcp).and_then(|id| format!("{worker}~{id}").parse().ok())
    {
        headers.insert(SESSION_HEADER, marked);
    }
}

/// Of the sandbox in the reply to a create, by either front door.
pub fn keys_of_created(headers: &HeaderMap, reply: &[u8]) -> impl Iterator<Item = String> {
    #[derive(Default, Deserialize)]
    struct Created {
        #[serde(alias = "sandboxID")]
        id: Option<String>,
        name: Option<String>,
    }
    let Created { id, name } = serde_json::from_slice(reply).unwrap_or_default();
    id.into_iter().chain(name).map(|reference| key_of(headers, &reference))
}

#[cfg(test)]
mod tests {
    use axum::http::Request;

    use super::*;

    fn route(method: &str, target: &str, headers: &[(&str, &str)]) -> Option<Route> {
        let request = headers
            .iter()
            .fold(Request::builder().method(method).uri(target), |it, (name, value)| it.header(*name, *value));
        Some(Route::of(&mut request.body(()).ok()?.into_parts().0, &Domain::default()))
    }

    #[test]
    fn every_door_names_a_sandbox_by_the_same_key_and_a_name_is_one_keys_own() {
        let (id, aim) = (SandboxId::random().unwrap().to_string(), |it: Option<Route>| it.unwrap().aim);
        let ways = [
            route("POST", &format!("/api/v1/sandboxes/{id}/exec"), &[("authorization", "Bearer a")]),
            route("POST", &format!("/v2/sandboxes/{id}/connect"), &[("x-api-key", "b")]),
            route("GET", "/api/v1/run", &[("host", &format!("80-{id}.localhost:7700"))]),
            route("POST", "/process.Process/Start", &[("e2b-sandbox-id", &id), ("e2b-sandbox-port", "49983")]),
        ];
        assert_eq!(ways.each_ref().map(|it| it.as_ref().unwrap().is_preview), [false, false, true, false]);
        assert!(ways.into_iter().all(|it| aim(it) == Aim::Sandbox(id.clone())));
        let named = |key| aim(route("GET", "/api/v1/sandboxes/web", &[("authorization", key)]));
        assert!(named("a") == named("a") && named("a") != named("b"));
        assert_eq!(
            (aim(route("POST", "/api/v1/run/stream", &[])), aim(route("GET", "/sandboxes", &[]))),
            (Aim::New, Aim::Any)
        );
    }

    #[test]
    fn no_path_or_header_gives_a_long_key_or_a_panic() {
        let (mut random, words) = (
            fastrand::Rng::with_seed(11),
            ["/", "/api/v1", "/v2", "sandboxes", "mcp", "~", "?worker=", "-", ".localhost", "%", "1", &"a".repeat(300)],
        );
        for _ in 0..3000 {
            let mut text = || String::from_iter((0..random.usize(..6)).map(|_| words[random.usize(..words.len())]));
            let (target, host, session) = (format!("/{}", text()), text(), text());
            if let Some(Route { aim: Aim::Sandbox(key), .. }) =
                route("POST", &target, &[("host", &host), (SESSION_HEADER, &session)])
            {
                assert!(key.len() < 100, "{key}");
            }
        }
    }
}
