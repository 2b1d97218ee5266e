//! A worker's door to the rest of its cluster, behind mutual TLS.

use std::sync::Arc;

use axum::Json;
use axum::body::Body;
use axum::http::{HeaderValue, Request};
use axum::response::{IntoResponse, Response};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use stockade_api::{Code, Error};
use stockade_cluster::{ERRAND_PATH, STATUS_PATH};
use stockade_control::Control;

use crate::doors::Doors;
use crate::listen::{Front, Peer};
use crate::rest::Failure;
use crate::rest::extract::whole;

/// On a request that is passed on: `owner` if it came by a worker's local socket, else `client`.
pub const SENDER_HEADER: &str = "stockade-cluster-sender";
/// On a refusal: the worker to ask instead, or nothing for any other.
pub const ELSEWHERE_HEADER: &str = "stockade-cluster-elsewhere";
const MAX_ERRAND: u64 = 8 << 20;

/// In a reply that is Stockade's own, so that no program in a sandbox can have a request repeated.
#[derive(Clone)]
pub struct Elsewhere(pub Box<str>);

pub struct Member {
    pub control: Control,
    pub doors: Arc<Doors>,
}

impl Member {
    pub fn name(&self) -> &str {
        self.control.worker_name().unwrap_or_default()
    }

    pub async fn serve(&self, request: Request<Body>) -> Response {
        let mut response = match self.control.require_standing() {
            Ok(()) => self.doors.clone().handle(request).await,
            Err(error) => Failure(error).into_response(),
        };
        response.headers_mut().remove(ELSEWHERE_HEADER);
        if let Some(worker) =
            response.extensions_mut().remove().and_then(|Elsewhere(it)| HeaderValue::from_str(&it).ok())
        {
            response.headers_mut().insert(ELSEWHERE_HEADER, worker);
        }
        response
    }

    async fn answer(&self, mut request: Request<Body>) -> Result<Response, Failure> {
        let is_worker = request.extensions().get::<Peer>().is_some_and(|peer| peer.is_worker);
        if let Some(sender) = request.headers_mut().remove(SENDER_HEADER) {
            request.extensions_mut().insert(Peer { is_owner: is_worker && sender == "owner", is_worker });
            return Ok(self.serve(request).await);
        }
        match request.uri().path() {
            STATUS_PATH => Ok(Json(self.control.status().await).into_response()),
            ERRAND_PATH if is_worker => {
                self.control.require_standing()?;
                Ok(Json(self.control.run_errand(&whole(request, MAX_ERRAND).await?).await?).into_response())
            }
            _ => Err(Error::new(
                Code::Forbidden,
                "this is a worker's port for its cluster",
                "send requests to a gateway",
            )
            .into()),
        }
    }
}

impl Front for Member {
    fn handle(self: Arc<Self>, request: Request<Body>) -> BoxFuture<'static, Response> {
        async move { self.answer(request).await.into_response() }.boxed()
    }
}
