use bytes::Bytes;
use futures_util::Stream;
use hyper::Method;
use serde::Serialize;
use stockade_api::*;

use crate::transport::Body;
use crate::{Client, Events, sandbox_path};

/// A process in a sandbox, on a server.
#[derive(Clone)]
pub struct RemoteProcess {
    client: Client,
    path: String,
}

impl Client {
    /// The request must set `detach`.
    pub async fn exec_detached(&self, reference: &str, request: &ExecRequest) -> Result<Process> {
        self.post(&format!("{}/exec", sandbox_path(reference)), request).await?.json().await
    }

    pub async fn run_detached(&self, request: &RunRequest) -> Result<Process> {
        self.post("/run", request).await?.json().await
    }

    pub async fn processes(&self, reference: &str) -> Result<Vec<Process>> {
        Ok(self.fetch::<Page<Process>>(&format!("{}/processes", sandbox_path(reference))).await?.items)
    }

    pub fn process(&self, sandbox: &str, process: &str) -> RemoteProcess {
        RemoteProcess {
            client: self.clone(),
            path: format!("{}/processes/{}", sandbox_path(sandbox), query::escape(process)),
        }
    }
}

impl RemoteProcess {
    /// First waits up to `wait_s` for its end.
    pub async fn describe(&self, wait_s: f64) -> Result<Process> {
        self.client.fetch(&format!("{}?wait_s={wait_s}", self.path)).await
    }

    pub async fn output(&self, how: &Reading) -> Result<ProcessOutput> {
        self.client.fetch(&format!("{}/output?{}", self.path, query::encode(how)?)).await
    }

    pub async fn stream(&self, from: Offsets, follow: bool) -> Result<Events> {
        let how = Following {
            stdout_offset: Some(from.stdout),
            stderr_offset: Some(from.stderr),
            follow: Some(follow),
            text: None,
        };
        let path = format!("{}/stream?{}", self.path, query::encode(&how)?);
        self.client.0.send(Method::GET, &path, Body::empty()).await.map(Events::of)
    }

    /// Returns once all of `input` is written.
    pub async fn send_stdin(
        &self,
        input: impl Stream<Item = std::io::Result<Bytes>> + Send + 'static,
        close: bool,
    ) -> Result<()> {
        let path = format!("{}/stdin?close={close}", self.path);
        self.client.0.send(Method::POST, &path, Body::stream(input)).await?.discard().await
    }

    pub async fn signal(&self, signal: i32) -> Result<()> {
        self.tell("signal", &SignalRequest { signal }).await
    }

    pub async fn resize(&self, size: TerminalSize) -> Result<()> {
        self.tell("resize", &size).await
    }

    async fn tell(&self, route: &str, request: &impl Serialize) -> Result<()> {
        self.client.post(&format!("{}/{route}", self.path), request).await?.discard().await
    }
}
