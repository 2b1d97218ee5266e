//! The front door for MCP over streamable HTTP. Its tools are those of `stockade mcp`: a client of the local socket, with
//! the caller's key.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::extract::{Request, State};
use axum::http::header;
use axum::response::Response;
use axum::routing::any;
use parking_lot::Mutex;
use rmcp::transport::streamable_http_server::session::local::LocalSessionManager;
use rmcp::transport::streamable_http_server::{StreamableHttpServerConfig, StreamableHttpService};
use serde::Deserialize;
use stockade_api::{Code, CreateSandbox, Error, Name, WorkspaceId};
use stockade_client::{Client, LocalServer};
use stockade_control::Control;
use stockade_mcp::{Plan, Tools};

use crate::listen::Peer;
use crate::rest::Failure;
use crate::rest::extract::bearer;

const MAX_SESSIONS_PER_KEY: usize = 1024;
/// A session without a request for this long is closed.
const ABANDONED: Duration = Duration::from_secs(24 * 3600);

pub struct Sessions {
    control: Control,
    data_dir: PathBuf,
    max_json_bytes: u64,
    /// By key, so that no other can use a session whose id it has learnt.
    managers: Mutex<HashMap<String, Arc<LocalSessionManager>>>,
}

/// The query of the request that opens a session.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Choices {
    template: Option<String>,
    name: Option<Name>,
    workspace: Option<WorkspaceId>,
    policy: Option<Name>,
    /// This and the next are lists, with commas.
    allow: Option<String>,
    secrets: Option<String>,
}

impl Choices {
    fn request(self) -> stockade_api::Result<CreateSandbox> {
        let list = |text: String| text.split(',').map(String::from).collect::<Vec<_>>();
        let name = |text: String| text.parse().map_err(|why| Error::invalid(why, "check `secrets`"));
        Ok(CreateSandbox {
            template: self.template,
            name: self.name,
            workspace: self.workspace,
            policy: self.policy.map(|name| name.to_string()),
            allow: self.allow.map(list),
            secrets: self.secrets.map(|text| list(text).into_iter().map(name).collect()).transpose()?,
            ..CreateSandbox::default()
        })
    }
}

impl Sessions {
    pub fn new(control: Control, data_dir: &Path, max_json_bytes: u64) -> Self {
        Self { control, data_dir: data_dir.into(), max_json_bytes, managers: Mutex::default() }
    }

    pub fn router(self: Arc<Self>) -> Router {
        Router::new().route("/mcp", any(serve)).with_state(self)
    }

    fn manager(&self, actor: &str) -> Arc<LocalSessionManager> {
        let new = || {
            let mut manager = LocalSessionManager::default();
            manager.session_config.keep_alive = Some(ABANDONED);
            Arc::new(manager)
        };
        self.managers.lock().entry(actor.into()).or_insert_with(new).clone()
    }
}

async fn serve(State(sessions): State<Arc<Sessions>>, request: Request) -> Result<Response, Failure> {
    let (key, is_owner) =
        (bearer(request.headers()), request.extensions().get::<Peer>().is_some_and(|peer| peer.is_owner));
    let manager = sessions.manager(sessions.control.authenticate(key, is_owner).await?.actor());
    if !request.headers().contains_key("mcp-session-id") && manager.sessions.read().await.len() >= MAX_SESSIONS_PER_KEY
    {
        let message = format!("this key has {MAX_SESSIONS_PER_KEY} MCP sessions, which is the limit");
        return Err(Error::new(Code::TooManyConnections, message, "close some").into());
    }
    let create = stockade_api::query::parse::<Choices>(request.uri().query().unwrap_or_default())?.request()?;
    let server = LocalServer { data_dir: sessions.data_dir.clone(), program: None, needs_variable: |_| false };
    let client = Client::local(server, key)?;
    let tools = move || Ok(Tools::new(client.clone(), Plan { create: create.clone(), folder: None }));
    // Every request has a key, which a page that rebinds a name to this address lacks.
    let config = StreamableHttpServerConfig::default().disable_allowed_hosts().with_legacy_session_mode(true);
    let config = config.with_max_request_body_bytes(sessions.max_json_bytes as usize);
    let mut response = StreamableHttpService::new(tools, manager, config).handle(request).await.map(Body::new);
    response.headers_mut().insert(header::CACHE_CONTROL, header::HeaderValue::from_static("no-store"));
    Ok(response)
}
