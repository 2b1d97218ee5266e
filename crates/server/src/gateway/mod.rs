//! Passes each request to the worker that it is for. A gateway keeps nothing that it needs, and has no key but its own.
//!
//! It guesses the worker. One that is the wrong one, or has no room, does nothing and says where to go instead.

mod choice;
mod replay;
mod route;

use std::sync::Arc;

use axum::body::Body;
use axum::http::request::Parts;
use axum::http::{HeaderValue, Method, Request, StatusCode, Version, header};
use axum::response::{IntoResponse, Response};
use choice::{Homes, Placement, Wants};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use http_body_util::BodyExt;
use hyper::upgrade::OnUpgrade;
use hyper_util::rt::TokioIo;
use replay::Replay;
use route::{Aim, Route};
use stockade_api::{Code, Error, Result};
use stockade_cluster::{Links, Unsent};

use crate::listen::{Front, Line, Peer};
use crate::member::{ELSEWHERE_HEADER, Member, SENDER_HEADER};
use crate::preview::{Domain, drop_hop_headers, splice};
use crate::rest::Failure;

const MAX_TRIES: usize = 12;
/// Far more than a sandbox's description.
const MAX_CREATED: usize = 16 << 20;

pub struct Gateway {
    links: Links,
    domain: Domain,
    max_json_bytes: u64,
    /// A worker's local socket is a gateway too, which tries that worker first.
    own: Option<Arc<Member>>,
    placement: Arc<Placement>,
    homes: Homes,
}

impl Front for Gateway {
    fn handle(self: Arc<Self>, request: Request<Body>) -> BoxFuture<'static, Response> {
        async move { self.pass_on(request).await.unwrap_or_else(|error| Failure(error).into_response()) }.boxed()
    }
}

impl Gateway {
    pub async fn new(links: Links, domain: Domain, max_json_bytes: u64, own: Option<Arc<Member>>) -> Self {
        let placement = Arc::new(Placement::new(links.clone()));
        if own.is_none() {
            placement.ask_all().await;
            tokio::spawn(placement.clone().keep_asking());
        }
        Self { links, domain, max_json_bytes, own, placement, homes: Homes::default() }
    }

    async fn pass_on(&self, request: Request<Body>) -> Result<Response> {
        let (mut head, body) = request.into_parts();
        if head.method == Method::CONNECT {
            return Err(Error::new(Code::MethodNotAllowed, "the server takes no CONNECT", "use `stockade forward`"));
        }
        let route = Route::of(&mut head, &self.domain);
        // A preview is refused before any of its body is read, and anyone may send one.
        let body = Replay::new(body, if route.is_preview { 0 } else { self.max_json_bytes }).await?;
        let wants = Wants::of(body.whole().filter(|_| route.aim == Aim::New));
        let mut next = match &route.aim {
            Aim::Sandbox(key) => self.homes.get(key),
            Aim::Worker(name) => Some(name.clone()),
            _ => None,
        };
        let (mut refusers, mut refusal) = (Vec::<String>::new(), None);
        for _ in 0..MAX_TRIES {
            let own = self.own.iter().map(|it| it.name().to_owned()).find(|it| !refusers.contains(it));
            let Some(worker) = next.take().or(own).or_else(|| self.placement.choose(&route.aim, &wants, &refusers))
            else {
                break;
            };
            let Some(lent) = body.lend() else { break };
            let (mut response, elsewhere) = match self.send(&worker, &head, lent, &route).await {
                Ok(mut response) => {
                    let Some(elsewhere) = response.headers_mut().remove(ELSEWHERE_HEADER) else {
                        body.release();
                        return self.answer(worker, head, &route, response).await;
                    };
                    (response, elsewhere.to_str().unwrap_or_default().to_owned())
                }
                Err(Unsent { error, is_certain: true }) => (Failure(error).into_response(), String::new()),
                Err(Unsent { error, .. }) => {
                    let error = Error {
                        hint: "it may have acted on the request, so look before you repeat it".into(),
                        ..error
                    };
                    return Ok(([("should-retry", "false")], Failure(error)).into_response());
                }
            };
            drop_hop_headers(response.headers_mut(), None);
            if elsewhere.is_empty() {
                refusers.push(worker);
                refusal = Some(response);
                continue;
            }
            refusal.get_or_insert(response);
            if refusers.contains(&elsewhere) {
                break;
            }
            next = Some(elsewhere);
        }
        let none = || {
            Error::new(
                Code::Unavailable,
                "the cluster has no worker that is ready",
                "retry shortly, or look at its pods",
            )
        };
        refusal.ok_or_else(none)
    }

    async fn send(
        &self,
        worker: &str,
        head: &Parts,
        lent: replay::Lent,
        route: &Route,
    ) -> std::result::Result<Response, Unsent> {
        if let Some(own) = self.own.as_ref().filter(|it| it.name() == worker) {
            return Ok(own.serve(Request::from_parts(head.clone(), lent.at_once())).await);
        }
        let mut request = Request::new(());
        (*request.method_mut(), *request.uri_mut(), *request.headers_mut()) =
            (head.method.clone(), head.uri.clone(), head.headers.clone());
        let headers = request.headers_mut();
        drop_hop_headers(headers, head.headers.get(header::UPGRADE).cloned());
        headers.remove(header::EXPECT);
        if let Some(host) = head.uri.authority().and_then(|it| it.as_str().parse().ok()) {
            headers.insert(header::HOST, host);
        }
        let is_owner = head.extensions.get::<Peer>().is_some_and(|peer| peer.is_owner);
        headers.insert(SENDER_HEADER, HeaderValue::from_static(if is_owner { "owner" } else { "client" }));
        // A worker's connection to a program lasts as long as the one that the request came on.
        let line = head.extensions.get::<Arc<Line>>().filter(|_| route.is_preview);
        let links = line.map_or(&self.links, |line| line.links.get_or_init(|| self.links.apart()));
        let request = lent.when_asked(request).map(|body| body.map_err(Error::internal).boxed_unsync());
        let mut response = links.send(worker, request).await?.map(Body::new);
        let mut protocol = None;
        if let Some(client) =
            head.extensions.get::<OnUpgrade>().cloned().filter(|_| response.status() == StatusCode::SWITCHING_PROTOCOLS)
        {
            let worker = hyper::upgrade::on(&mut response);
            protocol = response.headers().get(header::UPGRADE).cloned();
            tokio::spawn(async move {
                if let (Ok(client), Ok(worker)) = tokio::join!(client, worker) {
                    splice(TokioIo::new(client), TokioIo::new(worker)).await;
                }
            });
        }
        drop_hop_headers(response.headers_mut(), protocol);
        *response.version_mut() = Version::HTTP_11;
        Ok(response)
    }

    /// Notes where the sandbox is, on the way.
    async fn answer(&self, worker: String, head: Parts, route: &Route, mut response: Response) -> Result<Response> {
        route::mark_session(response.headers_mut(), route, &worker);
        match &route.aim {
            Aim::Sandbox(key) if !response.status().is_client_error() => self.homes.set(key, &worker),
            Aim::New if response.status() == StatusCode::CREATED => {
                let (parts, body) = response.into_parts();
                let bytes = axum::body::to_bytes(body, MAX_CREATED).await.map_err(Error::internal)?;
                route::keys_of_created(&head.headers, &bytes).for_each(|key| self.homes.set(&key, &worker));
                response = Response::from_parts(parts, bytes.into());
            }
            _ => {}
        }
        Ok(response)
    }
}
