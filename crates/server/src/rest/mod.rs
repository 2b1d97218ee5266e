//! The REST front door.

mod exec;
mod extract;
mod files;
mod keys;
mod openapi;
mod reply;
mod sandboxes;

use axum::Router;
use axum::http::{Method, Uri};
use axum::routing::{delete, get, post};
use reply::Failure;
use stockade_api::{Code, Error, PREFIX};
use stockade_control::Control;

#[derive(Clone)]
struct Door {
    control: Control,
    max_json_bytes: u64,
}

pub fn router(control: Control, max_json_bytes: u64) -> Router {
    let api = Router::new()
        .route("/sandboxes", post(sandboxes::create).get(sandboxes::list))
        .route("/sandboxes/{id}", get(sandboxes::get).delete(sandboxes::delete))
        .route("/sandboxes/{id}/exec", post(exec::exec))
        .route("/sandboxes/{id}/exec/stream", post(exec::exec_stream))
        .route("/sandboxes/{id}/processes/{process}/stdin", post(exec::write_stdin))
        .route("/sandboxes/{id}/processes/{process}/signal", post(exec::signal))
        .route("/sandboxes/{id}/files", get(files::read).put(files::write))
        .route("/run", post(exec::run))
        .route("/run/stream", post(exec::run_stream))
        .route("/workspaces", post(files::add_workspace))
        .route("/keys", post(keys::create).get(keys::list))
        .route("/keys/{id}", delete(keys::delete));
    Router::new()
        .nest(PREFIX, api)
        .route("/healthz", get(openapi::health))
        .route("/openapi.json", get(openapi::document))
        .fallback(|uri: Uri| async move { no_route(Code::NotFound, format!("there is no route {:.200}", uri.path())) })
        .method_not_allowed_fallback(|method: Method| async move {
            no_route(Code::MethodNotAllowed, format!("this route does not take {:.20}", method.as_str()))
        })
        .with_state(Door { control, max_json_bytes })
}

fn no_route(code: Code, message: String) -> Failure {
    Failure(Error::new(code, message, format!("routes start with {PREFIX}; /openapi.json lists them")))
}
