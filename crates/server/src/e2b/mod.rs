//! The front door for E2B's SDKs: its control plane, and what its sandboxes serve on two ports of their own.

mod builds;
mod extract;
mod fault;
mod filesystem;
mod form;
mod gzip;
mod interpreter;
mod listing;
mod memo;
mod network;
mod processes;
mod recipe;
mod rpc;
mod sandboxes;
mod secrets;
mod snapshots;
mod templates;
mod transfers;
mod volume_content;
mod volumes;
mod watchers;

use std::sync::Arc;

use axum::Router;
use axum::http::{Method, Request, StatusCode, Uri};
use axum::routing::{delete, get, post, put};
use fault::Fault;
use stockade_control::Control;

use crate::preview::Previews;

pub const SANDBOX_HEADER: &str = "e2b-sandbox-id";
pub const PORT_HEADER: &str = "e2b-sandbox-port";
const KEY_HEADER: &str = "x-api-key";
const DAEMON_PORT: &str = "49983";
const INTERPRETER_PORT: &str = "49999";
/// The SDKs turn their features on by this.
const DAEMON_VERSION: &str = "0.6.4";

/// Whether the server answers for this port, and no program in the sandbox.
pub fn is_own_port(port: &str) -> bool {
    [DAEMON_PORT, INTERPRETER_PORT].contains(&port)
}

type Door = Arc<Shared>;

pub struct Shared {
    control: Control,
    previews: Arc<Previews>,
    max_json_bytes: u64,
    memo: memo::Memo,
    watchers: watchers::Watchers,
    builds: builds::Builds,
}

#[derive(Clone)]
pub struct Routers {
    previews: Arc<Previews>,
    control_plane: Router,
    daemon: Router,
    interpreter: Router,
}

impl Routers {
    pub fn new(previews: Arc<Previews>, max_json_bytes: u64) -> Self {
        let (control, (memo, watchers, builds)) = (previews.control.clone(), Default::default());
        let door = Arc::new(Shared { control, previews: previews.clone(), max_json_bytes, memo, watchers, builds });
        let unknown = |method: Method, uri: Uri| async move {
            Fault::new(
                StatusCode::NOT_IMPLEMENTED,
                format!("Stockade does not serve {:.20} {:.200}", method.as_str(), uri.path()),
            )
        };
        let finish = |router: Router<Door>| {
            router.fallback(unknown).method_not_allowed_fallback(unknown).with_state(door.clone())
        };
        Self {
            previews,
            control_plane: finish(control_plane()),
            daemon: finish(daemon()),
            interpreter: finish(interpreter()),
        }
    }

    /// Nothing for a request that is another door's.
    pub fn choose<B>(&self, request: &Request<B>) -> Option<&Router> {
        let text = |name| request.headers().get(name).and_then(|value| value.to_str().ok());
        let path = request.uri().path();
        let is_signed = path == "/files" && request.uri().query().is_some_and(|query| query.contains("signature="));
        let in_host = self.previews.domain.label(text("host").unwrap_or_default()).map(|(port, _)| port);
        match (in_host.as_deref(), text(PORT_HEADER)) {
            (None | Some(DAEMON_PORT), Some(DAEMON_PORT)) => Some(&self.daemon),
            (None | Some(DAEMON_PORT), None) if is_signed && text("stockade-port").is_none() => Some(&self.daemon),
            (None | Some(INTERPRETER_PORT), Some(INTERPRETER_PORT)) => Some(&self.interpreter),
            (None, None) if text("stockade-port").is_none() && !path.starts_with("/api/") && path != "/mcp" => {
                let has_own_token = ["/volumecontent/", builds::UPLOADS].iter().any(|start| path.starts_with(start));
                (has_own_token || text(KEY_HEADER).is_some()).then_some(&self.control_plane)
            }
            _ => None,
        }
    }
}

fn control_plane() -> Router<Door> {
    let of_both_versions = Router::new()
        .route("/sandboxes", post(sandboxes::create).get(listing::list))
        .route("/sandboxes/{id}/connect", post(sandboxes::connect))
        .route("/templates", get(templates::list));
    Router::new()
        .nest("/v2", of_both_versions.clone())
        .merge(of_both_versions)
        .route("/sandboxes/{id}", get(listing::get).delete(sandboxes::delete))
        .route("/sandboxes/{id}/resume", post(sandboxes::connect))
        .route("/sandboxes/{id}/timeout", post(sandboxes::set_timeout))
        .route("/sandboxes/{id}/pause", post(sandboxes::pause))
        .route("/sandboxes/{id}/fork", post(sandboxes::fork))
        .route("/sandboxes/{id}/paused-retention", put(sandboxes::set_retention))
        .route("/sandboxes/{id}/network", put(network::update))
        .route("/sandboxes/{id}/metrics", get(listing::metrics))
        .route("/sandboxes/{id}/snapshots", post(snapshots::create))
        .route("/snapshots", get(snapshots::list))
        .route("/secrets", post(secrets::create).get(secrets::list))
        .route("/secrets/{name}", get(secrets::get).post(secrets::update).delete(secrets::delete))
        .route("/volumes", post(volumes::create).get(volumes::list))
        .route("/volumes/{name}", get(volumes::get).delete(volumes::delete))
        .route("/volumecontent/{name}/file", get(volume_content::read).put(volume_content::write))
        .route("/volumecontent/{name}/dir", get(volume_content::list).post(volume_content::make_folder))
        .route(
            "/volumecontent/{name}/path",
            get(volume_content::stat).patch(volume_content::change).delete(volume_content::remove),
        )
        .route("/templates/{name}", delete(templates::delete))
        .route("/templates/aliases/{name}", get(templates::find))
        .route("/templates/tags", post(templates::assign_tags).delete(templates::remove_tags))
        .route("/templates/{name}/tags", get(templates::tags))
        .route("/v3/templates", post(builds::request))
        .route("/templates/{name}/files/{hash}", get(builds::upload_url))
        .route(&format!("{}{{token}}", builds::UPLOADS), put(builds::upload))
        .route("/v2/templates/{name}/builds/{build}", post(builds::start))
        .route("/templates/{name}/builds/{build}/status", get(builds::status))
}

fn daemon() -> Router<Door> {
    Router::new()
        .route("/health", get(sandboxes::health))
        .route("/files", get(transfers::download).post(transfers::upload))
        .route("/process.Process/Start", post(processes::start))
        .route("/process.Process/Connect", post(processes::connect))
        .route("/process.Process/List", post(processes::list))
        .route("/process.Process/SendInput", post(processes::send_input))
        .route("/process.Process/StreamInput", post(processes::stream_input))
        .route("/process.Process/SendSignal", post(processes::send_signal))
        .route("/process.Process/CloseStdin", post(processes::close_stdin))
        .route("/process.Process/Update", post(processes::update))
        .route("/filesystem.Filesystem/Stat", post(filesystem::stat))
        .route("/filesystem.Filesystem/MakeDir", post(filesystem::make_folder))
        .route("/filesystem.Filesystem/Move", post(filesystem::rename))
        .route("/filesystem.Filesystem/ListDir", post(filesystem::list))
        .route("/filesystem.Filesystem/Remove", post(filesystem::remove))
        .route("/filesystem.Filesystem/WatchDir", post(watchers::watch))
        .route("/filesystem.Filesystem/CreateWatcher", post(watchers::create))
        .route("/filesystem.Filesystem/GetWatcherEvents", post(watchers::events))
        .route("/filesystem.Filesystem/RemoveWatcher", post(watchers::remove))
}

fn interpreter() -> Router<Door> {
    Router::new()
        .route("/health", get(sandboxes::health))
        .route("/execute", post(interpreter::execute))
        .route("/contexts", post(interpreter::create).get(interpreter::list))
        .route("/contexts/{id}", delete(interpreter::delete))
        .route("/contexts/{id}/restart", post(interpreter::restart))
}
