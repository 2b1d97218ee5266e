//! Fetches an image from a registry, or from a mirror of it.

mod failure;
mod login;
mod signatures;

use std::collections::BTreeMap;
use std::io::SeekFrom;
use std::time::Duration;

use failure::{DELAYS, Failure, UNREACHABLE, persistently};
use futures_util::{TryFutureExt, TryStreamExt};
use login::login;
use oci_client::client::{BlobResponse, Certificate, CertificateEncoding, ClientConfig, ClientProtocol};
use oci_client::secrets::RegistryAuth;
use oci_client::{Client, Reference, RegistryOperation, manifest};
use stockade_api::{Code, Error, Result};
use tokio::io::{AsyncSeek, AsyncSeekExt, AsyncWrite, AsyncWriteExt};

use crate::documents::{MAX_DOCUMENT, MAX_NESTING, Manifest};
use crate::{Config, Descriptor, Digest, Hashing, bad_image};

const MEDIA_TYPES: [&str; 4] = [
    manifest::OCI_IMAGE_INDEX_MEDIA_TYPE,
    manifest::OCI_IMAGE_MEDIA_TYPE,
    manifest::IMAGE_MANIFEST_LIST_MEDIA_TYPE,
    manifest::IMAGE_MANIFEST_MEDIA_TYPE,
];
/// Among mirrors, the key for the registry of names that give none.
const DEFAULT_REGISTRY: &str = "default";

/// Whether a variable says where Docker's logins are.
pub fn is_registry_variable(name: &str) -> bool {
    ["DOCKER_CONFIG", "REGISTRY_AUTH_FILE"].contains(&name)
}

#[derive(Clone, Default)]
pub struct Registries {
    /// For a registry, the hosts that are tried before it.
    pub mirrors: BTreeMap<String, Vec<String>>,
    /// Those that speak no TLS. One on loopback is tried both ways.
    pub plain_http: Vec<String>,
    /// Beside the host's own, in PEM.
    pub trusted: String,
    /// Without it, the usual variables count.
    pub proxy: Option<String>,
    pub no_proxy: Option<String>,
}

/// An image that has been found.
pub struct Remote {
    /// Of the manifest or index that its name leads to.
    pub digest: Digest,
    pub config: Config,
    pub layers: Vec<Descriptor>,
    source: Source,
}

struct Source {
    client: Client,
    reference: Reference,
    auth: RegistryAuth,
    /// Only a mirror has one.
    next_host: Option<usize>,
}

fn is_default(reference: &Reference) -> bool {
    "name".parse().is_ok_and(|plain: Reference| plain.registry() == reference.registry())
}

impl Registries {
    /// `skipped` hosts are not asked: it is 0 at first, and then the `next_host` of one that has failed.
    pub async fn find(&self, name: &str, skipped: usize) -> Result<Remote> {
        self.ask(name, skipped, Source::describe).await
    }

    /// Asks the image's mirrors and then its registry, until one has the answer.
    async fn ask<T, F: Future<Output = Result<T>>>(
        &self,
        name: &str,
        skipped: usize,
        question: impl Fn(Source) -> F,
    ) -> Result<T> {
        let reference: Reference = name.parse().map_err(|error| {
            Error::invalid(
                format!("`{name:.200}` is not the name of an image: {error}"),
                "write it like python:3.12-slim",
            )
        })?;
        let keys = [reference.registry()].into_iter().chain(is_default(&reference).then_some(DEFAULT_REGISTRY));
        let mut failures = Vec::new();
        let hosts: Vec<_> = keys.filter_map(|key| self.mirrors.get(key)).flatten().map(Some).chain([None]).collect();
        for (index, mirror) in hosts.into_iter().enumerate().skip(skipped) {
            let mut reference = reference.clone();
            mirror.into_iter().for_each(|host| reference.set_mirror_registry(host.clone()));
            match self.source(reference, mirror.map(|_| index + 1)).and_then(&question).await {
                Ok(answer) => return Ok(answer),
                Err(error) => failures.push(error),
            }
        }
        // A mirror's word on the image tells more than that the registry is out of reach.
        let most_telling =
            failures.iter().rev().min_by_key(|error| error.code == Code::PullFailed && error.hint == UNREACHABLE);
        let error = most_telling.cloned().unwrap_or_else(|| Error::internal("no registry was tried"));
        Err(Error { message: format!("cannot pull {name}: {}", error.message), ..error })
    }

    async fn source(&self, reference: Reference, next_host: Option<usize>) -> Result<Source> {
        let host = reference.resolve_registry().to_owned();
        let mut keys = vec![host.clone()];
        if next_host.is_none() && is_default(&reference) {
            // `docker login` gives a credential helper the first.
            keys.extend([format!("https://{host}/v1/"), reference.registry().into()]);
        }
        let first_login = move || keys.iter().map(|key| login(key)).find(|it| *it != Ok(RegistryAuth::Anonymous));
        let auth = tokio::task::spawn_blocking(first_login)
            .await
            .map_err(Error::internal)?
            .unwrap_or(Ok(RegistryAuth::Anonymous))?;
        let source = |protocol| {
            Ok::<_, Error>(Source {
                client: self.client(protocol)?,
                reference: reference.clone(),
                auth: auth.clone(),
                next_host,
            })
        };
        let is_listed = self.plain_http.contains(&host);
        if !is_listed
            && ["localhost", "127.0.0.1", "[::1]"]
                .iter()
                .any(|it| host.strip_prefix(it).is_some_and(|rest| rest.is_empty() || rest.starts_with(':')))
        {
            let secure = source(ClientProtocol::Https)?;
            let is_secure = !matches!(secure.log_in().await, Err(Failure { error, .. }) if error.hint == UNREACHABLE);
            return if is_secure { Ok(secure) } else { source(ClientProtocol::Http) };
        }
        source(if is_listed { ClientProtocol::Http } else { ClientProtocol::Https })
    }

    fn client(&self, protocol: ClientProtocol) -> Result<Client> {
        let pem = self.trusted.split_inclusive("-----END CERTIFICATE-----\n");
        let config = ClientConfig {
            protocol,
            extra_root_certificates: pem
                .map(|it| Certificate { encoding: CertificateEncoding::Pem, data: it.into() })
                .collect(),
            connect_timeout: Some(Duration::from_secs(15)),
            read_timeout: Some(Duration::from_secs(60)),
            user_agent: concat!("stockade/", env!("CARGO_PKG_VERSION")),
            https_proxy: self.proxy.clone(),
            http_proxy: self.proxy.clone(),
            no_proxy: self.no_proxy.clone(),
            ..ClientConfig::default()
        };
        Client::try_from(config).map_err(|error| Failure::from(error).error)
    }
}

impl Source {
    /// The client would do this by itself, but pass over a failure, and panic at a token that is no header's value.
    async fn log_in(&self) -> std::result::Result<(), Failure> {
        let token = self.client.auth(&self.reference, &self.auth, RegistryOperation::Pull).await?;
        match token.is_none_or(|token| token.bytes().all(|byte| byte.is_ascii_graphic())) {
            true => Ok(()),
            false => Err(Failure {
                error: Error::new(Code::PullFailed, "its token is malformed", "check that the host is an OCI registry"),
                may_pass: false,
            }),
        }
    }

    async fn describe(self) -> Result<Remote> {
        persistently(|| self.log_in()).await?;
        let mut json = persistently(|| self.manifest(None)).await?;
        let digest = Digest::of(&json);
        for _ in 0..=MAX_NESTING {
            match Manifest::parse(&json)? {
                Manifest::Index(entry) => json = persistently(|| self.manifest(Some(&entry.digest))).await?,
                Manifest::Image { config, layers } => {
                    let config = Config::parse(&self.document(&config).await?, layers.len())?;
                    return Ok(Remote { digest, config, layers, source: self });
                }
            }
        }
        Err(bad_image("its indexes nest too deeply"))
    }

    async fn document(&self, blob: &Descriptor) -> Result<Vec<u8>> {
        if blob.size > MAX_DOCUMENT {
            return Err(bad_image(format_args!("{} is over the limit of 4 MiB", blob.digest)));
        }
        let mut json = std::io::Cursor::new(Vec::new());
        self.download(blob, &mut json, &|_| Ok(())).await?;
        match Digest::of(json.get_ref()) == blob.digest {
            true => Ok(json.into_inner()),
            false => Err(bad_image(format_args!("the content of {} has another digest", blob.digest))),
        }
    }

    async fn manifest(&self, digest: Option<&Digest>) -> std::result::Result<Vec<u8>, Failure> {
        let reference =
            digest.map_or_else(|| self.reference.clone(), |it| self.reference.clone_with_digest(it.to_string()));
        let (json, _) = self.client.pull_manifest_raw(&reference, &self.auth, &MEDIA_TYPES).await?;
        match reference.digest().is_none_or(|wanted| wanted == Digest::of(&json).to_string()) {
            true => Ok(json.into()),
            false => {
                Err(Failure { error: bad_image("its manifest has another digest than was asked for"), may_pass: false })
            }
        }
    }

    async fn download(
        &self,
        blob: &Descriptor,
        out: &mut (impl AsyncWrite + AsyncSeek + Unpin),
        progress: &impl Fn(u64) -> Result<()>,
    ) -> Result<()> {
        let (mut done, mut delays) = (0, DELAYS.into_iter());
        loop {
            let before = done;
            let Err(failure) = self.resume(blob, out, &mut done, progress).await else { return Ok(()) };
            // A try that got a good way further does not count.
            let delay = if done > before + blob.size / 10 { Some(0) } else { delays.next() };
            tokio::time::sleep(Duration::from_millis(delay.filter(|_| failure.may_pass).ok_or(failure.error)?)).await;
        }
    }

    async fn resume(
        &self,
        blob: &Descriptor,
        out: &mut (impl AsyncWrite + AsyncSeek + Unpin),
        done: &mut u64,
        progress: &impl Fn(u64) -> Result<()>,
    ) -> std::result::Result<(), Failure> {
        let last = |error| Failure { error, may_pass: false };
        let (name, unwritable) = (blob.digest.to_string(), |error| last(Error::data_io("store a layer", &error)));
        // By its digest alone, since a layer's own URLs could lead anywhere.
        let (mut at, mut stream) = match *done {
            0 => (0, self.client.pull_blob_stream(&self.reference, name.as_str()).await?),
            from => match self.client.pull_blob_stream_partial(&self.reference, name.as_str(), from, None).await? {
                BlobResponse::Partial(stream) => (from, stream),
                BlobResponse::Full(stream) => (0, stream),
            },
        };
        out.seek(SeekFrom::Start(at)).await.map_err(unwritable)?;
        while at < blob.size {
            let cut_off = |why: String| Failure {
                error: Error::new(Code::PullFailed, format!("{name} was cut off: {why}"), UNREACHABLE),
                may_pass: true,
            };
            let chunk = stream.try_next().await.map_err(|error| cut_off(error.kind().to_string()))?;
            let chunk = chunk.ok_or_else(|| cut_off("it is shorter than its manifest says".into()))?;
            at += chunk.len() as u64;
            if at > blob.size {
                return Err(last(bad_image(format_args!("{name} is longer than its manifest says"))));
            }
            out.write_all(&chunk).await.map_err(unwritable)?;
            progress(at.saturating_sub(*done)).map_err(last)?;
            *done = at.max(*done);
        }
        out.flush().await.map_err(unwritable)
    }
}

impl Remote {
    /// For [`Registries::find`], if a mirror has a manifest but not its layers.
    pub fn next_host(&self) -> Option<usize> {
        self.source.next_host
    }

    /// Writes a layer to the file, and checks its digest. `progress` is told of each further count of bytes.
    pub async fn download(
        &self,
        layer: &Descriptor,
        file: std::fs::File,
        progress: impl Fn(u64) -> Result<()>,
    ) -> Result<std::fs::File> {
        let mut file = tokio::fs::File::from_std(file);
        self.source.download(layer, &mut file, &progress).await?;
        let mut file = file.into_std().await;
        let hash = move || {
            use std::io::Seek;
            let digest = file.rewind().and_then(|()| Hashing::new(&file).drain())?;
            file.rewind().map(|()| (file, digest))
        };
        match tokio::task::spawn_blocking(hash).await.map_err(Error::internal)?.map_err(Error::internal)? {
            (file, digest) if digest == layer.digest => Ok(file),
            _ => Err(bad_image(format_args!("the content of {} has another digest", layer.digest))),
        }
    }
}
