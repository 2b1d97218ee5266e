//! The tools that MCP serves, over any transport. Internal.
//!
//! Whoever starts a session fixes its workspace and policy. No tool takes either, and none approves or promotes.
#![forbid(unsafe_code)]

mod commands;
mod definitions;
mod files;
mod history;
mod session;

use std::borrow::Cow;
use std::sync::Arc;

use rmcp::model::{
    CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation, ListToolsResult,
};
use rmcp::model::{PaginatedRequestParams, ProtocolVersion, ServerCapabilities, ServerConfig};
use rmcp::service::RequestContext;
use rmcp::{ErrorData, RoleServer, ServerHandler, ServiceExt};
use serde::de::DeserializeOwned;
pub use session::Plan;
use session::Session;
use stockade_api::{Error, Result, SandboxId};
use stockade_client::Client;
use tokio::io::{AsyncRead, AsyncWrite};

const INSTRUCTIONS: &str = "These tools share one Linux sandbox, which the first call creates. It reaches only the hosts that its operator allowed.";

/// One client's. Dropping the last clone cleans up.
#[derive(Clone)]
pub struct Tools(Arc<Closing>);

struct Closing(Arc<Session>);

impl Drop for Closing {
    fn drop(&mut self) {
        let session = self.0.clone();
        if let Ok(runtime) = tokio::runtime::Handle::try_current() {
            runtime.spawn(async move { session.close().await });
        }
    }
}

/// What a tool gives back.
struct Answer {
    content: Vec<ContentBlock>,
    has_failed: bool,
}

impl<T: Into<String>> From<T> for Answer {
    fn from(text: T) -> Self {
        Self { content: vec![ContentBlock::text(text)], has_failed: false }
    }
}

impl Tools {
    pub fn new(client: Client, plan: Plan) -> Self {
        Self(Arc::new(Closing(Arc::new(Session::new(client, plan)))))
    }

    /// Until the input ends.
    pub async fn serve_on(
        self,
        input: impl AsyncRead + Send + Unpin + 'static,
        output: impl AsyncWrite + Send + Unpin + 'static,
    ) -> Result<()> {
        match self.serve((input, output)).await {
            Ok(service) => service.waiting().await.map(drop).map_err(Error::internal),
            Err(rmcp::service::ServerInitializeError::ConnectionClosed(_)) => Ok(()),
            Err(error) => {
                Err(Error::invalid(format!("the client does not speak MCP: {error}"), "start this from an MCP client"))
            }
        }
    }

    /// Gives the sandbox if it is kept because it awaits review.
    pub async fn close(&self) -> Result<Option<SandboxId>> {
        self.0.0.close().await
    }
}

async fn call(session: &Session, name: &str, arguments: &[u8]) -> Option<Result<Answer>> {
    async fn with<T: DeserializeOwned, F: Future<Output = Result<Answer>>>(
        json: &[u8],
        tool: impl FnOnce(T) -> F,
    ) -> Result<Answer> {
        tool(stockade_api::parse_json(json)?).await
    }
    Some(match name {
        "run" => with(arguments, |it| commands::run(session, it)).await,
        "run_code" => with(arguments, |it| commands::run_code(session, it)).await,
        "preview_url" => with(arguments, |it| commands::preview_url(session, it)).await,
        "read" => with(arguments, |it| files::read(session, it)).await,
        "write" => with(arguments, |it| files::write(session, it)).await,
        "edit" => with(arguments, |it| files::edit(session, it)).await,
        "search" => with(arguments, |it| files::search(session, it)).await,
        "snapshot" => history::snapshot(session).await,
        "restore" => with(arguments, |it| history::restore(session, it)).await,
        "diff" => history::diff(session).await,
        _ => return None,
    })
}

impl ServerHandler for Tools {
    fn get_info(&self) -> ServerConfig {
        let info = ServerConfig::new(ServerCapabilities::builder().enable_tools().build());
        info.with_server_info(Implementation::new("stockade", env!("CARGO_PKG_VERSION")))
            .with_instructions(INSTRUCTIONS)
    }

    /// Later ones have no sessions, so nothing would say which sandbox a call is for, or when to delete it.
    fn supported_protocol_versions(&self) -> Cow<'static, [ProtocolVersion]> {
        Cow::Borrowed(ProtocolVersion::known_up_to(&ProtocolVersion::V_2025_11_25))
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> std::result::Result<ListToolsResult, ErrorData> {
        Ok(ListToolsResult::with_all_items(definitions::all()))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> std::result::Result<CallToolResponse, ErrorData> {
        let arguments = serde_json::Value::Object(request.arguments.unwrap_or_default()).to_string();
        let answer = context.ct.run_until_cancelled(call(&self.0.0, &request.name, arguments.as_bytes())).await;
        let answer = answer.ok_or_else(|| ErrorData::internal_error("the call was cancelled", None))?;
        let answer = answer
            .ok_or_else(|| ErrorData::invalid_params(format!("there is no tool `{:.80}`", request.name), None))?;
        let answer = match answer {
            Err(error) if error.code == stockade_api::Code::SandboxNotFound => {
                self.0.0.forget_if_gone().await;
                Err(Error { hint: "its files are gone, and the next call makes a new one".into(), ..error })
            }
            answer => answer,
        };
        let Answer { content, has_failed } =
            answer.unwrap_or_else(|error| Answer { has_failed: true, ..error.to_string().into() });
        Ok(if has_failed { CallToolResult::error(content) } else { CallToolResult::success(content) }.into())
    }
}
