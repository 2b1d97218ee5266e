//! Serves the dashboard's page, and signs it in. The page is a client of the REST API like any other.
//!
//! There is no cookie, so a request from another site, or from a sandbox's preview, carries no authority.

use std::sync::Arc;

use axum::extract::{Path, Request, State};
use axum::http::{Method, header};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use stockade_api::{Code, DashboardTicket, Error, parse_json};
use stockade_control::Control;

use crate::port::Port;
use crate::rest::Failure;
use crate::rest::extract::whole;

pub const PATH: &str = "/dashboard/";
const FILES: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/page.rs"));
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'";
const MAX_TICKET_BYTES: u64 = 1024;

pub fn router(control: Control, port: Arc<Port>) -> Router {
    Router::new()
        .route("/dashboard", get(async || Redirect::temporary(PATH)))
        .route(PATH, get(async || file(Path("index.html".into())).await))
        .route("/dashboard/session", post(sign_in))
        .route("/dashboard/{name}", get(file))
        .with_state((control, port))
}

async fn file(Path(name): Path<String>) -> Result<Response, Failure> {
    let missing = || Error::new(Code::NotFound, "the dashboard has no such file", "run `stockade dashboard`");
    let (name, bytes) = FILES.iter().find(|(it, _)| *it == name).ok_or_else(missing)?;
    let kind = match name.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("js") => "text/javascript; charset=utf-8",
        Some("css") => "text/css; charset=utf-8",
        Some("svg") => "image/svg+xml",
        _ => "application/octet-stream",
    };
    let headers = [
        ("content-type", kind),
        ("content-security-policy", POLICY),
        ("x-content-type-options", "nosniff"),
        ("referrer-policy", "no-referrer"),
        ("cross-origin-opener-policy", "same-origin"),
        ("cross-origin-resource-policy", "same-origin"),
        ("cache-control", "no-cache"),
    ];
    Ok((headers, *bytes).into_response())
}

async fn sign_in(State((control, port)): State<(Control, Arc<Port>)>, request: Request) -> Result<Response, Failure> {
    let DashboardTicket { ticket } = parse_json(&whole(request, MAX_TICKET_BYTES).await?)?;
    let session = control.dashboard_session(&ticket).await?;
    port.keep_open_until(session.expires_at)?;
    Ok(([(header::CACHE_CONTROL, "no-store")], Json(session)).into_response())
}

/// A session looks, answers approvals, and pauses, resumes or stops. It runs nothing, and gets no key.
pub fn require_part_of_page(method: &Method, path: &str) -> Result<(), Error> {
    let parts: Vec<_> = path.split('/').skip(1).collect();
    let is_allowed = matches!(
        (method.as_str(), &parts[..]),
        ("GET", ["usage" | "cost" | "budgets" | "audit" | "approvals" | "templates" | "snapshots" | "volumes"])
            | ("GET", ["approvals" | "sandboxes", _] | ["sandboxes", _, "usage" | "receipt"])
            | (
                "GET",
                ["sandboxes", _, "processes", _, "output"]
                    | ["sandboxes", _, "reviews", _]
                    | ["sandboxes", _, "reviews", _, "patch"]
            )
            | (
                "POST",
                ["approvals", _, "approve" | "deny"] | ["sandboxes", _, "reviews" | "pause" | "resume" | "stop"]
            )
    );
    is_allowed
        .then_some(())
        .ok_or_else(|| Error::new(Code::Forbidden, "a dashboard session may not do this", "use a key"))
}
