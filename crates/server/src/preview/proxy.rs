//! Passes a request to the program on a port, and its reply back, as they come.

use std::time::Duration;

use axum::body::{Body, HttpBody};
use axum::http::{HeaderMap, HeaderValue, Request, StatusCode, Version, header};
use axum::response::Response;
use hyper::client::conn::http1::{self, SendRequest};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use stockade_api::{Code, Error, Result, SandboxId};
use stockade_control::{Control, Pass};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncWrite, AsyncWriteExt, BufReader};
use tokio_util::sync::CancellationToken;

const BUFFER: usize = 64 * 1024;
/// A client that has ended its side may as well have gone, so from then on the program may be silent only this long.
const SILENCE: Duration = Duration::from_secs(60);

/// One client connection's connection to a port. It lasts no longer, so a program sees connections as its clients make
/// them, and one that serves a single connection at a time is not held up by a pool.
#[derive(Default)]
pub struct Upstream(Mutex<Option<(Place, SendRequest<Body>)>>);

type Place = (SandboxId, u16);

impl Upstream {
    pub async fn send(&self, control: &Control, pass: Pass, mut request: Request<Body>) -> Result<Response> {
        let protocol = request.headers().get(header::UPGRADE).cloned().filter(|name| name != "h2c");
        let client = protocol.is_some().then(|| hyper::upgrade::on(&mut request));
        drop_hop_headers(request.headers_mut(), protocol);
        request.headers_mut().remove(header::EXPECT);
        let mut response = self.exchange(control, pass, request).await?;

        let mut protocol = None;
        if response.status() == StatusCode::SWITCHING_PROTOCOLS {
            let client = client.ok_or_else(|| no_answer("it switched protocols unasked"))?;
            let program = hyper::upgrade::on(&mut response);
            protocol = response.headers().get(header::UPGRADE).cloned();
            tokio::spawn(async move {
                if let (Ok(client), Ok(program)) = tokio::join!(client, program) {
                    splice(TokioIo::new(client), TokioIo::new(program)).await;
                }
            });
        }
        drop_hop_headers(response.headers_mut(), protocol);
        // The client's connection stays open even if the program's does not.
        *response.version_mut() = Version::HTTP_11;
        Ok(response.map(Body::new))
    }

    async fn exchange(
        &self,
        control: &Control,
        pass: Pass,
        mut request: Request<Body>,
    ) -> Result<Response<hyper::body::Incoming>> {
        let place = (pass.place().0.clone(), pass.place().1);
        let kept = self.0.lock().take().filter(|(kept, _)| *kept == place);
        if let Some((_, mut sender)) = kept
            && sender.ready().await.is_ok()
        {
            // The program may close an idle connection just as a request goes out.
            let again = (request.method().is_idempotent() && request.body().is_end_stream()).then(|| copy_of(&request));
            match sender.try_send_request(request).await {
                Ok(response) => {
                    *self.0.lock() = Some((place, sender));
                    return Ok(response);
                }
                Err(mut failed) => {
                    request = failed.take_message().or(again).ok_or_else(|| no_answer(failed.into_error()))?
                }
            }
        }
        let connection = TokioIo::new(control.connect(pass).await?);
        let mut http = http1::Builder::new();
        let (mut sender, driver) = http.title_case_headers(true).handshake(connection).await.map_err(no_answer)?;
        tokio::spawn(driver.with_upgrades());
        let response = sender.send_request(request).await.map_err(no_answer)?;
        *self.0.lock() = Some((place, sender));
        Ok(response)
    }
}

fn copy_of(request: &Request<Body>) -> Request<Body> {
    let mut copy = Request::new(Body::empty());
    (*copy.method_mut(), *copy.uri_mut()) = (request.method().clone(), request.uri().clone());
    *copy.headers_mut() = request.headers().clone();
    copy
}

/// Those that describe one connection, not the message. An upgrade to `protocol` is asked for or granted anew.
pub fn drop_hop_headers(headers: &mut HeaderMap, protocol: Option<HeaderValue>) {
    let named = headers.get_all(header::CONNECTION).iter().filter_map(|value| value.to_str().ok());
    let named: Vec<String> =
        named.flat_map(|list| list.split(',')).map(|name| name.trim().to_ascii_lowercase()).collect();
    // The body is framed anew, and a length beside a transfer coding was not what framed it.
    if headers.contains_key(header::TRANSFER_ENCODING) {
        headers.remove(header::CONTENT_LENGTH);
    }
    let always =
        ["connection", "keep-alive", "proxy-authorization", "proxy-connection", "transfer-encoding", "upgrade"];
    always.into_iter().chain(named.iter().map(String::as_str)).for_each(|name| drop(headers.remove(name)));
    if let Some(protocol) = protocol {
        headers.insert(header::CONNECTION, HeaderValue::from_static("Upgrade"));
        headers.insert(header::UPGRADE, protocol);
    }
}

fn no_answer(why: impl std::fmt::Display) -> Error {
    let hint = "see the program's output with `stockade logs`; if it does not speak plain HTTP, use `stockade forward`";
    Error::new(Code::BadGateway, format!("the program on this port gave no HTTP reply: {why}"), hint)
}

/// Joins two connections until both have ended.
pub async fn splice(client: impl AsyncRead + AsyncWrite, program: impl AsyncRead + AsyncWrite) {
    let ((from_client, mut to_client), (from_program, mut to_program)) =
        (tokio::io::split(client), tokio::io::split(program));
    let has_sent_all = CancellationToken::new();
    let up = async {
        tokio::io::copy_buf(&mut BufReader::with_capacity(BUFFER, from_client), &mut to_program).await?;
        has_sent_all.cancel();
        to_program.shutdown().await
    };
    let down = async {
        let mut from_program = BufReader::with_capacity(BUFFER, from_program);
        loop {
            let is_abandoned = async { (has_sent_all.cancelled().await, tokio::time::sleep(SILENCE).await) };
            let bytes = tokio::select! {
                bytes = from_program.fill_buf() => bytes?,
                _ = is_abandoned => &[],
            };
            if bytes.is_empty() {
                return to_client.shutdown().await;
            }
            to_client.write_all(bytes).await.and(to_client.flush().await)?;
            let count = bytes.len();
            from_program.consume(count);
        }
    };
    let _ = tokio::try_join!(up, down);
}
