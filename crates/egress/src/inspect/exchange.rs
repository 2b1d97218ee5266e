//! One request and its reply.

use std::collections::BTreeSet;
use std::io;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use http_body_util::{BodyExt, Full};
use hyper::body::{Body as _, Incoming};
use hyper::header::{self, HeaderValue};
use hyper::http::request::Parts;

use hyper::upgrade::OnUpgrade;
use hyper::{Method, Response, StatusCode, Version};

use parking_lot::Mutex;
use stockade_api::{Action, Denial, Name};
use stockade_policy::{Passage, Request, RequestPath, Visit};

use super::mask::{Mask, unpacked};
use super::tokens::Tally;
use super::upload::Upload;
use super::upstream::{Upstream, upstream};
use super::{Body, Fault, Tasks, head, hold, websocket};
use crate::Credential;
use crate::connection::{Connection, Decided};
use crate::denials::Attempt;

/// While anyone has this, a change of the rules is checked against it.
type Underway = Arc<Decided>;

/// Those of one connection.
pub struct Exchanges {
    connection: Arc<Connection>,
    is_tls: bool,
    /// For an upstream proxy that forwards these requests, rather than carrying them in a tunnel.
    proxy_authorization: Option<HeaderValue>,
    upstream: Upstream,
    /// For downloads from a package mirror, which alone may reach it at an address that is not public.
    to_mirror: Upstream,
    tasks: Tasks,
    has_sent: AtomicBool,
    websocket: Mutex<Option<([OnUpgrade; 2], Mask, Underway)>>,
}

/// A reply of the proxy's own.
enum Refusal {
    Denied(StatusCode, Box<Denial>),
    Failed(String),
}

impl Exchanges {
    pub fn new(connection: Arc<Connection>, is_tls: bool, is_http2: bool, tasks: Tasks) -> Self {
        let [upstream, to_mirror] = [false, true]
            .map(|is_download| upstream(connection.clone(), (is_tls, is_http2), is_download, tasks.clone()));
        let proxy = connection.egress.around.outside.proxies.find(&connection.host, false).ok().flatten();
        let proxy_authorization = proxy.filter(|_| !is_tls && !is_http2).and_then(|proxy| proxy.authorization);
        Self {
            connection,
            is_tls,
            proxy_authorization,
            upstream,
            to_mirror,
            tasks,
            has_sent: false.into(),
            websocket: Mutex::default(),
        }
    }

    pub async fn reply(&self, request: hyper::Request<Incoming>) -> Response<Body> {
        let (head, body) = request.into_parts();
        let body = Upload::new(body, head.headers.contains_key(header::EXPECT), self.tasks.clone());
        let replied = match self.decide(&head, !body.is_end_stream()).await {
            Ok((underway, passage)) => self.forward(head, body, underway, passage).await,
            Err(refusal) => Err(refusal),
        };
        replied.unwrap_or_else(Refusal::into_response)
    }

    /// Once the connection's last request has turned it into one.
    pub async fn carry_websocket(&self) -> io::Result<()> {
        let Some((ends, mask, _underway)) = self.websocket.lock().take() else { return Ok(()) };
        websocket::carry(ends, mask).await
    }

    async fn decide(&self, head: &Parts, has_body: bool) -> Result<(Underway, Passage), Refusal> {
        let Connection { egress, host, port, uses } = &*self.connection;
        let refuse = |status, reason: &str| self.refuse(status, self.connection.attempt(), reason);
        if !head::is_for(head, host, *port) {
            return Err(refuse(StatusCode::FORBIDDEN, "the request's `Host` is not the connection's"));
        }
        let methods = head::methods(head);
        if head.method == Method::CONNECT || !head::is_plainly_framed(&head.headers) || methods.len() > 2 {
            let reason =
                "CONNECT, transfer codings and several method overrides do not pass where requests are inspected";
            return Err(refuse(StatusCode::FORBIDDEN, reason));
        }
        if head.method == Method::TRACE && self.proxy_authorization.is_some() {
            return Err(refuse(StatusCode::FORBIDDEN, "TRACE would show the upstream proxy's password"));
        }
        let busy = |_| refuse(StatusCode::TOO_MANY_REQUESTS, "the sandbox has too many requests under way");
        let _place = egress.requests.clone().try_acquire_owned().map_err(busy)?;
        let path = RequestPath::parse(head.uri.path()).map_err(|why| refuse(StatusCode::BAD_REQUEST, &why))?;
        let request = Request {
            host: host.clone(),
            port: *port,
            methods,
            path,
            sends_data: has_body || head::wants_websocket(head),
        };
        let (underway, passage) = {
            let (mut uses, rules) = (uses.lock(), egress.rules());
            let permit = rules.request(&request);
            let underway = Arc::new(Decided { request, permit, _place });
            uses.requests.retain(|request| request.strong_count() > 0);
            uses.requests.push(Arc::downgrade(&underway));
            (underway, rules.connection(host, *port))
        };
        let Decided { request, permit, .. } = &*underway;
        if permit.verdict.action == Action::Deny {
            return Err(Refusal::Denied(
                StatusCode::FORBIDDEN,
                egress.deny(attempt(request), &permit.verdict).await.into(),
            ));
        }
        egress
            .count_request()
            .map_err(|reason| self.refuse(StatusCode::TOO_MANY_REQUESTS, attempt(request), &reason))?;
        Ok((underway, passage))
    }

    async fn forward(
        &self,
        mut head: Parts,
        body: Upload,
        underway: Underway,
        passage: Passage,
    ) -> Result<Response<Body>, Refusal> {
        let (egress, Decided { request, permit, .. }) = (&self.connection.egress, &*underway);
        let refuse = |status, reason: &str| self.refuse(status, attempt(request), reason);
        let near = head.extensions.remove::<OnUpgrade>().filter(|_| head::wants_websocket(&head));
        let path = passage.has_paths.then(|| request.path.normal());
        head::prepare(&mut head, (&request.host, request.port, self.is_tls), path)
            .ok_or_else(|| refuse(StatusCode::BAD_REQUEST, "its URL cannot be sent on"))?;
        // The HTTP library would send a GET without its body.
        if !body.is_end_stream() && !head.headers.contains_key(header::CONTENT_LENGTH) {
            head.headers.insert(header::TRANSFER_ENCODING, HeaderValue::from_static("chunked"));
        }
        let (mut body, mut secrets) = (keeping(body, underway.clone()), self.secrets(&passage).await?);
        let tally = Tally::for_request(egress, &head, request.path.normal());
        if !secrets.is_empty() || passage.gets_headers || tally.is_some() {
            head.headers.insert(header::ACCEPT_ENCODING, HeaderValue::from_static("identity"));
            head.headers.remove(header::SEC_WEBSOCKET_EXTENSIONS);
        }
        let mut allowed = permit.secrets.clone();
        if permit.verdict.action == Action::Ask {
            let used = self.fill(&mut head.clone(), &secrets, &allowed);
            let held = hold::hold(egress, &underway, &head, body, used.clone()).await;
            body = held.map_err(|reason| refuse(StatusCode::FORBIDDEN, &reason))?;
            // They may have been changed or revoked in the meantime.
            secrets = self.secrets(&passage).await?;
            allowed = used.into_iter().collect();
        }
        let used = self.fill(&mut head, &secrets, &allowed);
        for secret in used.iter().cloned().map(Some).chain(used.is_empty().then_some(None)) {
            egress.note(Visit { secret, ..attempt(request).visit(false) }).await;
        }
        let attested = egress.attest(attempt(request), &permit.verdict, used).await;
        let values = |all: &[Credential]| all.iter().map(|it| it.value.clone()).collect::<Vec<_>>();
        if attested.map_err(|reason| refuse(StatusCode::SERVICE_UNAVAILABLE, &reason))?
            && values(&self.secrets(&passage).await?) != values(&secrets)
        {
            return Err(refuse(
                StatusCode::SERVICE_UNAVAILABLE,
                "a secret changed while the request waited for its record",
            ));
        }
        if let Some(tally) = &tally {
            body = tally.upload(body);
        }
        let given = self.headers(&passage).await?;
        given.iter().for_each(|header| header.put(&mut head, self.is_tls));
        head.headers.extend(self.proxy_authorization.clone().map(|value| (header::PROXY_AUTHORIZATION, value)));

        let mut response = self
            .send(
                head,
                body,
                if passage.has_mirror && request.is_download() { &self.to_mirror } else { &self.upstream },
            )
            .await?;
        let (mask, is_switching) = (self.mask(&secrets, &given, response.status()), response.status().as_u16() == 101);
        match near.filter(|_| is_switching) {
            Some(near) => {
                *self.websocket.lock() =
                    Some(([near, hyper::upgrade::on(&mut response)], mask.clone(), underway.clone()))
            }
            None if is_switching || !head::is_plainly_framed(response.headers()) => {
                return Err(refuse(
                    StatusCode::BAD_GATEWAY,
                    "its reply changes protocol unasked, or has a transfer coding",
                ));
            }
            None => {}
        }
        head::drop_hop_headers(response.headers_mut(), is_switching);
        *response.version_mut() = Version::HTTP_11;
        let mut response = response.map(|body| keeping(body, underway.clone()));
        let tally = tally.filter(|_| response.status().is_success());
        if tally.is_some() || !mask.is_empty() {
            response = unpacked(response).map_err(|why| refuse(StatusCode::BAD_GATEWAY, why))?;
        }
        if let Some(tally) = tally {
            response = tally.over(response);
        }
        Ok(if mask.is_empty() { response } else { mask.response(response) })
    }

    /// A host may close an idle connection just as it is used, and programs repeat a harmless request then.
    async fn send(&self, head: Parts, body: Body, upstream: &Upstream) -> Result<Response<Incoming>, Refusal> {
        let is_repeatable =
            self.has_sent.swap(true, Ordering::Relaxed) && head.method.is_safe() && body.is_end_stream();
        let again = is_repeatable.then(|| hyper::Request::from_parts(head.clone(), Body::default()));
        match (upstream.request(hyper::Request::from_parts(head, body)).await, again) {
            (Err(error), Some(again)) if !error.is_connect() => upstream.request(again).await.map_err(failure),
            (sent, _) => sent.map_err(failure),
        }
    }

    /// A proxy's error page may quote the request.
    fn mask(&self, secrets: &[Credential], given: &[crate::Header], status: StatusCode) -> Mask {
        let password = self.proxy_authorization.iter().filter(|_| status.as_u16() >= 400);
        let password = password.filter_map(|value| value.as_bytes().rsplit(|byte| *byte == b' ').next()).map(Vec::from);
        let hidden = secrets.iter().map(|secret| &secret.value).chain(given.iter().flat_map(|header| &header.hidden));
        let mut mask = Mask::new(hidden.flat_map(|value| super::secrets::forms(value)).chain(password).collect());
        mask.swaps = secrets.iter().filter_map(Credential::swap).collect();
        mask
    }

    /// All that any request to this host may use, since its reply may hold one that an earlier request sent.
    async fn secrets(&self, passage: &Passage) -> Result<Vec<Credential>, Refusal> {
        let Connection { egress, host, port, .. } = &*self.connection;
        if passage.secrets.is_empty() {
            return Ok(Vec::new());
        }
        let found = egress.around.overseer.secrets(&egress.owner, &passage.secrets).await;
        let found =
            found.map_err(|error| self.refuse(StatusCode::BAD_GATEWAY, self.connection.attempt(), &error.message))?;
        Ok(found.into_iter().filter(|secret| secret.is_bound_to(host, *port)).collect())
    }

    async fn headers(&self, passage: &Passage) -> Result<Vec<crate::Header>, Refusal> {
        let Connection { egress, host, port, .. } = &*self.connection;
        if !passage.gets_headers {
            return Ok(Vec::new());
        }
        let found = egress.around.overseer.headers(&egress.owner, host.to_string(), *port).await;
        found.map_err(|error| self.refuse(StatusCode::BAD_GATEWAY, self.connection.attempt(), &error.message))
    }

    /// Gives the names of those that it put in.
    fn fill(&self, head: &mut Parts, secrets: &[Credential], allowed: &BTreeSet<Name>) -> Vec<Name> {
        let usable = secrets.iter().filter(|it| self.is_tls && allowed.contains(&it.name));
        usable.filter(|secret| secret.fill(head)).map(|secret| secret.name.clone()).collect()
    }

    fn refuse(&self, status: StatusCode, attempt: Attempt, reason: &str) -> Refusal {
        Refusal::Denied(status, self.connection.egress.refuse(attempt, reason).into())
    }
}

fn attempt(request: &Request) -> Attempt<'_> {
    let method = request.methods.last().map_or("", String::as_str);
    Attempt { host: &request.host, port: Some(request.port), request: Some((method, &request.path)) }
}

fn keeping(
    body: impl hyper::body::Body<Data = bytes::Bytes, Error = hyper::Error> + Send + 'static,
    underway: Underway,
) -> Body {
    let body = body.map_err(move |error| {
        let _kept = &underway;
        Fault::from(error)
    });
    body.boxed_unsync()
}

/// An HTTP error can quote the far end, and so a secret. Only a failure to connect is told in full.
fn failure(error: hyper_util::client::legacy::Error) -> Refusal {
    let cause = std::error::Error::source(&error).filter(|_| error.is_connect());
    Refusal::Failed(cause.map_or_else(|| "the connection ended, or what came is not HTTP".into(), ToString::to_string))
}

impl Refusal {
    fn into_response(self) -> Response<Body> {
        let (status, text) = match self {
            Self::Denied(status, denial) => (status, format!("Stockade refused {denial}\n")),
            Self::Failed(why) => (StatusCode::BAD_GATEWAY, format!("Stockade got no reply from the host: {why}\n")),
        };
        let mut response = Response::new(Full::from(text).map_err(|never| match never {}).boxed_unsync());
        *response.status_mut() = status;
        response.headers_mut().insert(header::CONTENT_TYPE, HeaderValue::from_static("text/plain; charset=utf-8"));
        response
    }
}
