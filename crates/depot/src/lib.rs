//! A cluster's S3-compatible storage: whole objects, by name. Internal.
#![forbid(unsafe_code)]

mod sealing;

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_util::future::BoxFuture;
use futures_util::stream::{BoxStream, StreamExt, TryStreamExt};
use object_store::aws::AmazonS3Builder;
use object_store::buffered::BufWriter;
use object_store::path::Path;
use object_store::{BackoffConfig, ClientConfigKey, ObjectStore, ObjectStoreExt, RetryConfig};
use stockade_api::{Code, Error, Result};
use tokio::io::AsyncWriteExt;

pub type ByteStream = BoxStream<'static, Result<Bytes>>;

/// An object has at most 10,000 parts, so this allows 156 GiB.
const PART: usize = 16 << 20;
const PARTS_AT_ONCE: usize = 2;
/// For a download that gives nothing, and for an upload's part.
const STALL: Duration = Duration::from_secs(120);

#[derive(Clone)]
pub struct Depot {
    store: Arc<dyn ObjectStore>,
    prefix: Path,
    key: Option<[u8; 32]>,
}

fn unavailable(why: impl std::fmt::Display) -> Error {
    let message =
        format!("the cluster's storage cannot be used: {:.400}", why.to_string().replace(char::is_control, " "));
    Error::new(Code::Unavailable, message, "retry shortly; a sandbox's files stay on its worker meanwhile")
}

async fn in_time<T, E: std::fmt::Display>(call: impl Future<Output = std::result::Result<T, E>>) -> Result<T> {
    tokio::time::timeout(STALL, call).await.map_err(|_| unavailable("it does not answer"))?.map_err(unavailable)
}

impl Depot {
    /// `url` is `s3://BUCKET/PREFIX`. The endpoint, the region and the credentials are in the usual `AWS_` variables.
    pub fn open(url: &str) -> Result<Self> {
        let bad = |why: &dyn std::fmt::Display| {
            Error::invalid(
                format!("cannot use the cluster's `storage`: {why}"),
                "write it as s3://BUCKET or s3://BUCKET/PREFIX",
            )
        };
        let place = url.trim().strip_prefix("s3://").ok_or_else(|| bad(&"it does not start with s3://"))?;
        let (bucket, prefix) = place.split_once('/').unwrap_or((place, ""));
        let prefix = Path::parse(prefix).map_err(|error| bad(&error))?;
        if bucket.is_empty() {
            return Err(bad(&"it names no bucket"));
        }
        let backoff = BackoffConfig { max_backoff: Duration::from_secs(1), ..BackoffConfig::default() };
        let builder = AmazonS3Builder::from_env()
            .with_bucket_name(bucket)
            .with_retry(RetryConfig { backoff, max_retries: 3, retry_timeout: Duration::from_secs(3600) })
            // It would count from a download's start to its end.
            .with_config(object_store::aws::AmazonS3ConfigKey::Client(ClientConfigKey::Timeout), "24h");
        Ok(Self { store: Arc::new(builder.build().map_err(|error| bad(&error))?), prefix, key: None })
    }

    /// The same, but what is put is encrypted, and nothing is given out that was not put under that name with this key.
    pub fn sealed(&self, key: [u8; 32]) -> Self {
        Self { key: Some(key), ..self.clone() }
    }

    fn path(&self, name: &str) -> Path {
        self.prefix.parts().chain(name.split('/').map(Into::into)).collect()
    }

    /// The object is whole once this has returned. After a failure it is as it was.
    pub async fn put(&self, name: &str, content: ByteStream) -> Result<()> {
        let mut content = match &self.key {
            Some(key) => sealing::seal(key, name, content)?,
            None => content,
        };
        let mut writer =
            BufWriter::with_capacity(self.store.clone(), self.path(name), PART).with_max_concurrency(PARTS_AT_ONCE);
        let send: BoxFuture<Result<()>> = Box::pin(async {
            while let Some(chunk) = content.try_next().await? {
                in_time(writer.put(chunk)).await?;
            }
            Ok(())
        });
        match send.await {
            Ok(()) => in_time(writer.shutdown()).await,
            Err(error) => {
                let _ = in_time(writer.abort()).await;
                Err(error)
            }
        }
    }

    /// Nothing if there is no such object. The content ends with an error if it is not whole.
    pub async fn get(&self, name: &str) -> Result<Option<ByteStream>> {
        let Some(object) = in_time(async { found(self.store.get(&self.path(name)).await) }).await? else {
            return Ok(None);
        };
        let next = async |mut rest: BoxStream<'static, object_store::Result<Bytes>>| {
            Ok(in_time(rest.try_next()).await?.map(|it| (it, rest)))
        };
        let content = futures_util::stream::try_unfold(object.into_stream(), next).fuse().boxed();
        Ok(Some(match self.key {
            Some(key) => sealing::open(key, name, content),
            None => content,
        }))
    }

    pub async fn has(&self, name: &str) -> Result<bool> {
        Ok(in_time(async { found(self.store.head(&self.path(name)).await) }).await?.is_some())
    }

    /// One that is not there is no error.
    pub async fn delete(&self, name: &str) -> Result<()> {
        in_time(async { found(self.store.delete(&self.path(name)).await) }).await.map(drop)
    }

    /// The names below a folder, each with when it was put, in milliseconds since 1970.
    pub async fn list(&self, folder: &str) -> Result<Vec<(String, i64)>> {
        let (mut objects, mut names) = (self.store.list(Some(&self.path(folder))), Vec::new());
        while let Some(object) = in_time(objects.try_next()).await? {
            let name = object.location.prefix_match(&self.prefix).into_iter().flatten().collect::<Path>();
            names.push((name.into(), object.last_modified.timestamp_millis()));
        }
        Ok(names)
    }
}

fn found<T>(result: object_store::Result<T>) -> object_store::Result<Option<T>> {
    match result {
        Err(object_store::Error::NotFound { .. }) => Ok(None),
        result => result.map(Some),
    }
}
