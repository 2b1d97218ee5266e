//! Counts the tokens in the replies of OpenAI's and Anthropic's APIs, and of those that have their form.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::{Context, Poll, ready};

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::{Frame, SizeHint};
use hyper::http::request::Parts;
use hyper::{Method, Response, header};
use percent_encoding::percent_decode_str;
use stockade_api::Tokens;
use tokio::task::JoinHandle;

use super::scanner::{Scanner, each};
use super::{Body, Fault};
use crate::Egress;

const ENDINGS: [&str; 4] = ["/completions", "/responses", "/messages", "/embeddings"];
/// For an estimate.
const BYTES_PER_TOKEN: u64 = 4;
/// Each is a write to the store, and some servers give a count with every token.
const MAX_EARLY_REPORTS: u32 = 4;

/// Of one reply.
pub struct Tally {
    egress: Arc<Egress>,
    request_bytes: Arc<AtomicU64>,
    reports: u32,
    scanner: Scanner,
    reported: Tokens,
}

/// A part of the body goes on only once its tokens are counted, so they are by the time that the program ends.
struct Counted {
    body: Body,
    tally: Tally,
    held: Option<(JoinHandle<()>, Option<Frame<Bytes>>)>,
}

impl Tally {
    pub fn for_request(egress: &Arc<Egress>, head: &Parts, path: &str) -> Option<Self> {
        let path = percent_decode_str(path).decode_utf8_lossy().trim_end_matches('/').to_ascii_lowercase();
        (head.method == Method::POST && ENDINGS.iter().any(|ending| path.ends_with(ending))).then(|| Self {
            egress: egress.clone(),
            request_bytes: Arc::default(),
            reports: 0,
            scanner: Scanner::default(),
            reported: Tokens::default(),
        })
    }

    pub fn upload(&self, body: Body) -> Body {
        let sent = self.request_bytes.clone();
        body.inspect_frame(move |frame| {
            sent.fetch_add(frame.data_ref().map_or(0, Bytes::len) as u64, Ordering::Relaxed);
        })
        .boxed_unsync()
    }

    pub fn over(mut self, response: Response<Body>) -> Response<Body> {
        let kind = response.headers().get(header::CONTENT_TYPE);
        self.scanner = Scanner::new(kind.is_some_and(|it| it.as_bytes().starts_with(b"text/event-stream")));
        response.map(|body| Counted { body, tally: self, held: None }.boxed_unsync())
    }

    /// A model's reply that ends without its final count was still paid for, so that is estimated.
    fn report(&mut self, has_ended: bool) -> Option<JoinHandle<()>> {
        if self.reports >= MAX_EARLY_REPORTS && !has_ended {
            return None;
        }
        let Scanner { ref model, mut tokens, is_final, written_bytes, .. } = self.scanner;
        if has_ended && !is_final && model.is_some() {
            let input = if tokens.total() == 0 {
                self.request_bytes.load(Ordering::Relaxed).div_ceil(BYTES_PER_TOKEN)
            } else {
                0
            };
            let output = written_bytes.div_ceil(BYTES_PER_TOKEN);
            tokens = each(tokens, Tokens { input, output, estimated_replies: 1, ..Tokens::default() }, u64::max);
        }
        let more = Some(each(tokens, self.reported, u64::saturating_sub)).filter(|it| *it != Tokens::default())?;
        let (egress, model) = (self.egress.clone(), model.clone().unwrap_or_else(|| "unknown".into()));
        (self.reported, self.reports) = (tokens, self.reports + 1);
        let count = async move { egress.around.overseer.count_tokens(&egress.owner, model, more).await };
        tokio::runtime::Handle::try_current().ok().map(|runtime| runtime.spawn(count))
    }
}

impl Drop for Tally {
    fn drop(&mut self) {
        self.report(true);
    }
}

impl hyper::body::Body for Counted {
    type Data = Bytes;
    type Error = Fault;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Option<Result<Frame<Bytes>, Fault>>> {
        loop {
            if let Some((counting, _)) = &mut self.held {
                let _ = ready!(Pin::new(counting).poll(context));
                return Poll::Ready(self.held.take().and_then(|(_, frame)| frame).map(Ok));
            }
            let frame = ready!(Pin::new(&mut self.body).poll_frame(context)).transpose()?;
            frame.iter().filter_map(Frame::data_ref).for_each(|data| self.tally.scanner.take(data));
            match self.tally.report(frame.is_none()) {
                Some(counting) => self.held = Some((counting, frame)),
                None => return Poll::Ready(frame.map(Ok)),
            }
        }
    }

    fn is_end_stream(&self) -> bool {
        self.held.is_none() && self.body.is_end_stream()
    }

    fn size_hint(&self) -> SizeHint {
        if self.held.is_none() { self.body.size_hint() } else { SizeHint::new() }
    }
}
