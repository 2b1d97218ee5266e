//! A request's body, as it comes from the program.

use std::pin::Pin;
use std::task::{Context, Poll};

use bytes::Bytes;
use http_body_util::BodyExt;
use hyper::body::{Body, Frame, Incoming, SizeHint};
use hyper::rt::Executor;

use super::Tasks;

/// What nobody wants of it is still read. Else the connection would be reset, and the program would lose an early reply.
pub struct Upload {
    body: Option<Incoming>,
    /// It has asked whether to send the body, and has not been told to.
    is_waiting: bool,
    tasks: Tasks,
}

impl Upload {
    pub fn new(body: Incoming, is_waiting: bool, tasks: Tasks) -> Self {
        Self { body: Some(body), is_waiting, tasks }
    }
}

impl Body for Upload {
    type Data = Bytes;
    type Error = hyper::Error;

    fn poll_frame(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<Option<hyper::Result<Frame<Bytes>>>> {
        self.is_waiting = false;
        self.body.as_mut().map_or(Poll::Ready(None), |body| Pin::new(body).poll_frame(context))
    }

    fn is_end_stream(&self) -> bool {
        self.body.as_ref().is_none_or(Body::is_end_stream)
    }

    fn size_hint(&self) -> SizeHint {
        self.body.as_ref().map(Body::size_hint).unwrap_or_default()
    }
}

impl Drop for Upload {
    fn drop(&mut self) {
        if let Some(mut body) = self.body.take().filter(|body| !body.is_end_stream() && !self.is_waiting) {
            self.tasks.execute(async move { while let Some(Ok(_)) = body.frame().await {} });
        }
    }
}
