//! A request's body, which can be sent again after a worker has refused it.
//!
//! A short one is read whole. Any other is sent only once the worker asks for it, by `100 Continue`, which is after it has
//! authenticated the request. Its start is kept meanwhile, since a worker reads JSON before it can refuse.

use std::sync::Arc;
use std::task::{Poll, ready};

use axum::body::{Body, HttpBody};
use axum::http::{HeaderValue, Request, StatusCode, header};
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use parking_lot::Mutex;
use stockade_api::{Error, Result};
use stockade_control::ByteStream;
use tokio_util::sync::CancellationToken;

use crate::rest::extract::{input, upload};

const SHORT: u64 = 64 * 1024;

pub enum Replay {
    Whole(Bytes),
    Coming(Arc<Mutex<Coming>>),
}

pub struct Coming {
    rest: stream::Fuse<ByteStream>,
    /// Nothing once more has come than is kept.
    seen: Option<Vec<u8>>,
    room: u64,
    /// Only the last to borrow it may read on.
    loans: usize,
    is_asked_for: CancellationToken,
}

/// For one try.
pub struct Lent(Body, Option<CancellationToken>);

impl Replay {
    pub async fn new(body: Body, room: u64) -> Result<Self> {
        if body.size_hint().exact().is_some_and(|size| size <= SHORT) {
            // Each chunk is copied, since even one byte would keep all of the buffer that it was read into.
            let add = async |mut whole: Vec<u8>, chunk: Bytes| {
                whole.extend_from_slice(&chunk);
                Ok(whole)
            };
            return Ok(Self::Whole(upload(body).try_fold(Vec::new(), add).await?.into()));
        }
        let coming = Coming {
            rest: input(body).fuse(),
            seen: Some(Vec::new()),
            room,
            loans: 0,
            is_asked_for: Default::default(),
        };
        Ok(Self::Coming(Arc::new(coming.into())))
    }

    pub fn whole(&self) -> Option<&[u8]> {
        if let Self::Whole(bytes) = self { Some(bytes) } else { None }
    }

    /// Nothing if too much of it has gone.
    pub fn lend(&self) -> Option<Lent> {
        let shared = match self {
            Self::Whole(bytes) => return Some(Lent(bytes.clone().into(), None)),
            Self::Coming(shared) => shared.clone(),
        };
        let (seen, loan, is_asked_for) = {
            let mut coming = shared.lock();
            let seen = coming.seen.clone()?;
            coming.loans += 1;
            // The last borrower wakes, and finds that it is one no more.
            std::mem::take(&mut coming.is_asked_for).cancel();
            (seen, coming.loans, coming.is_asked_for.clone())
        };
        let rest = stream::poll_fn(move |context| {
            let coming = &mut *shared.lock();
            if coming.loans != loan {
                return Poll::Ready(Some(Err(Error::internal("the request has gone to another worker"))));
            }
            let next = ready!(coming.rest.poll_next_unpin(context));
            match (&next, &mut coming.seen) {
                (Some(Ok(chunk)), Some(seen)) if (seen.len() + chunk.len()) as u64 <= coming.room => {
                    seen.extend_from_slice(chunk)
                }
                (Some(_), seen) => *seen = None,
                (None, _) => {}
            }
            Poll::Ready(next)
        });
        let wait = stream::once(is_asked_for.clone().cancelled_owned()).filter_map(async |()| None);
        Some(Lent(
            Body::from_stream(wait.chain(stream::iter((!seen.is_empty()).then(|| Ok(seen.into())))).chain(rest)),
            Some(is_asked_for),
        ))
    }

    /// For a worker that has answered, and may read on without asking.
    pub fn release(&self) {
        if let Self::Coming(shared) = self {
            let mut coming = shared.lock();
            coming.seen = None;
            coming.is_asked_for.cancel();
        }
    }
}

impl Lent {
    pub fn at_once(self) -> Body {
        self.1.inspect(CancellationToken::cancel);
        self.0
    }

    pub fn when_asked(self, mut request: Request<()>) -> Request<Body> {
        if let Some(is_asked_for) = self.1 {
            request.headers_mut().insert(header::EXPECT, HeaderValue::from_static("100-continue"));
            hyper::ext::on_informational(&mut request, move |reply| {
                if reply.status() == StatusCode::CONTINUE {
                    is_asked_for.cancel();
                }
            });
        }
        request.map(|()| self.0)
    }
}
