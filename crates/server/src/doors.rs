//! Hands each request to its front door.

use std::path::Path;
use std::sync::Arc;

use axum::Router;
use axum::body::Body;
use axum::http::Request;
use axum::response::{IntoResponse, Response};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tower::ServiceExt;

use crate::listen::{Front, Line, Peer};
use crate::preview::Previews;
use crate::{dashboard, e2b, mcp, rest};

pub struct Doors {
    rest: Router,
    e2b: e2b::Routers,
    previews: Arc<Previews>,
}

impl Doors {
    pub fn new(previews: Previews, data_dir: &Path, max_json_bytes: u64) -> Self {
        let (control, port, previews) = (previews.control.clone(), previews.port.clone(), Arc::new(previews));
        let mcp = Arc::new(mcp::Sessions::new(control.clone(), data_dir, max_json_bytes));
        let rest = rest::router(control.clone(), previews.clone(), max_json_bytes)
            .merge(mcp.router())
            .merge(dashboard::router(control, port));
        Self { rest, e2b: e2b::Routers::new(previews.clone(), max_json_bytes), previews }
    }
}

impl Front for Doors {
    fn handle(self: Arc<Self>, mut request: Request<Body>) -> BoxFuture<'static, Response> {
        async move {
            if let Some(router) = self.e2b.choose(&request) {
                return router.clone().oneshot(request).await.into_response();
            }
            let Some(target) = self.previews.target(&request) else {
                return self.rest.clone().oneshot(request).await.into_response();
            };
            let (peer, line) =
                (request.extensions().get::<Peer>().copied(), request.extensions_mut().remove::<Arc<Line>>());
            self.previews.serve(target, request, peer.unwrap_or_default(), &line.unwrap_or_default().upstream).await
        }
        .boxed()
    }
}

impl Front for Router {
    fn handle(self: Arc<Self>, request: Request<Body>) -> BoxFuture<'static, Response> {
        Router::clone(&self).oneshot(request).map(IntoResponse::into_response).boxed()
    }
}
