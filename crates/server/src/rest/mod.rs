//! The REST front door.

mod approvals;
mod audit;
mod budgets;
mod exec;
pub mod extract;
mod files;
mod identity;
mod keys;
mod openapi;
mod policies;
mod ports;
mod processes;
mod reply;
mod reviews;
mod sandboxes;
mod secrets;
mod snapshots;
mod templates;
mod usage;
mod volumes;
mod workspaces;

use std::sync::Arc;

use axum::Router;
use axum::http::{Method, Uri};
use axum::routing::{delete, get, post, put};
pub use reply::{Failure, json_lines};
use stockade_api::{Code, Error, PREFIX};
use stockade_control::Control;

use crate::preview::Previews;

#[derive(Clone)]
struct Door {
    control: Control,
    previews: Arc<Previews>,
    max_json_bytes: u64,
}

pub fn router(control: Control, previews: Arc<Previews>, max_json_bytes: u64) -> Router {
    let api = Router::new()
        .route("/sandboxes", post(sandboxes::create).get(sandboxes::list))
        .route("/sandboxes/{id}", get(sandboxes::get).delete(sandboxes::delete))
        .route("/sandboxes/{id}/exec", post(exec::exec))
        .route("/sandboxes/{id}/exec/stream", post(exec::exec_stream))
        .route("/sandboxes/{id}/processes", get(processes::list))
        .route("/sandboxes/{id}/processes/{process}", get(processes::get))
        .route("/sandboxes/{id}/processes/{process}/output", get(processes::output))
        .route("/sandboxes/{id}/processes/{process}/stream", get(processes::stream))
        .route("/sandboxes/{id}/processes/{process}/stdin", post(processes::write_stdin))
        .route("/sandboxes/{id}/processes/{process}/signal", post(processes::signal))
        .route("/sandboxes/{id}/processes/{process}/resize", post(processes::resize))
        .route("/sandboxes/{id}/files", get(files::read).put(files::write).delete(files::remove))
        .route("/sandboxes/{id}/files/edit", post(files::edit))
        .route("/sandboxes/{id}/files/stat", get(files::stat))
        .route("/sandboxes/{id}/files/list", get(files::list))
        .route("/sandboxes/{id}/files/search", get(files::search))
        .route("/sandboxes/{id}/files/mkdir", post(files::make_folder))
        .route("/sandboxes/{id}/files/move", post(files::rename))
        .route("/sandboxes/{id}/files/watch", get(files::watch))
        .route("/sandboxes/{id}/files/archive", get(files::pack).put(files::unpack))
        .route("/sandboxes/{id}/ports/{port}/url", post(ports::url))
        .route("/sandboxes/{id}/ports/{port}/tcp", get(ports::tcp))
        .route("/sandboxes/{id}/policy", put(policies::apply))
        .route("/sandboxes/{id}/policy/suggestion", get(policies::suggest))
        .route("/sandboxes/{id}/identity", post(identity::token))
        .route("/sandboxes/{id}/pause", post(sandboxes::pause))
        .route("/sandboxes/{id}/resume", post(sandboxes::resume))
        .route("/sandboxes/{id}/stop", post(sandboxes::stop))
        .route("/sandboxes/{id}/fork", post(snapshots::fork))
        .route("/sandboxes/{id}/snapshots", post(snapshots::create))
        .route("/sandboxes/{id}/restore", post(snapshots::restore))
        .route("/sandboxes/{id}/export", get(snapshots::export))
        .route("/sandboxes/{id}/reviews", post(reviews::create))
        .route("/sandboxes/{id}/reviews/{review}", get(reviews::get))
        .route("/sandboxes/{id}/reviews/{review}/patch", get(reviews::patch))
        .route("/sandboxes/{id}/reviews/{review}/promote", post(reviews::promote))
        .route("/sandboxes/{id}/reviews/{review}/promoted", post(reviews::promoted))
        .route("/e2b/address", post(ports::address))
        .route("/imports", post(snapshots::import))
        .route("/prune", post(sandboxes::prune))
        .route("/events", get(sandboxes::events))
        .route("/snapshots", get(snapshots::list))
        .route("/snapshots/{snapshot}", delete(snapshots::delete))
        .route("/volumes", post(volumes::create).get(volumes::list))
        .route("/volumes/{name}", delete(volumes::delete))
        .route("/policies", get(policies::list))
        .route("/policies/{name}", get(policies::get).put(policies::set).delete(policies::delete))
        .route("/explain", post(policies::explain))
        .route("/secrets", get(secrets::list))
        .route("/secrets/{name}", put(secrets::set).delete(secrets::delete))
        .route("/approvals", get(approvals::list))
        .route("/approvals/webhook", post(approvals::signed))
        .route("/approvals/{id}", get(approvals::get))
        .route("/approvals/{id}/approve", post(approvals::approve))
        .route("/approvals/{id}/deny", post(approvals::deny))
        .route("/templates", get(templates::list))
        .route("/templates/{name}", put(templates::import).patch(templates::change).delete(templates::delete))
        .route("/images/build", post(templates::build))
        .route("/images/pull", post(templates::pull))
        .route("/images/prune", post(templates::prune))
        .route("/run", post(exec::run))
        .route("/run/stream", post(exec::run_stream))
        .route("/workspaces", post(workspaces::add_workspace))
        .route("/keys", post(keys::create).get(keys::list))
        .route("/keys/{id}", delete(keys::delete))
        .route("/keys/{id}/rotate", post(keys::rotate))
        .route("/server-keys/{kind}/rotate", post(keys::rotate_own))
        .route("/backup", post(snapshots::back_up))
        .route("/audit", get(audit::query))
        .route("/audit/export", get(audit::export))
        .route("/audit/key", get(audit::key))
        .route("/audit/rotate", post(audit::rotate))
        .route("/sandboxes/{id}/receipt", get(audit::sandbox_receipt))
        .route("/tasks/{name}/receipt", get(audit::task_receipt))
        .route("/tasks/{name}/finish", post(usage::finish))
        .route("/sandboxes/{id}/usage", get(usage::get))
        .route("/usage", get(usage::list))
        .route("/cost", get(usage::cost))
        .route("/budgets", get(budgets::list))
        .route("/budgets/{scope}/{name}", put(budgets::set).delete(budgets::delete))
        .route("/dashboard", post(keys::dashboard));
    Router::new()
        .nest(PREFIX, api)
        .route(identity::DISCOVERY, get(identity::discovery))
        .route(identity::KEYS, get(identity::keys))
        .route("/healthz", get(openapi::health))
        .route("/metrics", get(usage::metrics))
        .route("/llms.txt", get(openapi::guide))
        .route("/openapi.json", get(openapi::document))
        .fallback(|uri: Uri| async move { no_route(Code::NotFound, format!("there is no route {:.200}", uri.path())) })
        .method_not_allowed_fallback(|method: Method| async move {
            no_route(Code::MethodNotAllowed, format!("this route does not take {:.20}", method.as_str()))
        })
        .with_state(Door { control, previews, max_json_bytes })
}

fn no_route(code: Code, message: String) -> Failure {
    Failure(Error::new(code, message, format!("routes start with {PREFIX}; /openapi.json lists them")))
}
