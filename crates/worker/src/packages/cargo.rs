//! `@cargo`: the index that stands for the default registry, any named registries, and where each keeps its crates.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::time::Duration;
use std::{env, io};

use futures_util::future::join_all;
use serde::Deserialize;
use stockade_api::{Code, Error, Result};
use stockade_policy::Sources;

use super::Fetch;
use super::mirror::{Mirror, origins, unusable};
use super::tool::{Tool, no_answer};

/// Cargo reads this in any folder, and lets the user's and the project's settings override it.
const SETTINGS: &str = "/.cargo/config.toml";
/// Cargo's name for its default source.
const DEFAULT: &str = "crates-io";
const FETCH_LIMIT: Duration = Duration::from_secs(15);

#[derive(Default, Deserialize)]
#[serde(default)]
struct Config {
    source: BTreeMap<String, Entry>,
    registries: BTreeMap<String, Entry>,
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "kebab-case")]
struct Entry {
    replace_with: Option<String>,
    #[serde(alias = "registry")]
    index: Option<String>,
}

pub async fn sources(fetch: Fetch) -> Result<Sources> {
    let config = Config::load().await?;
    let main = match config.replacement()? {
        Some(index) => Main::Replaced(index),
        None => Main::Default(default_index().await?),
    };
    describe(&config, main, &fetch).await
}

/// `CARGO_REGISTRIES_MY_OWN_INDEX` gives `my-own`.
pub fn registry_of_variable(name: &str) -> Option<String> {
    let registry = name.strip_prefix("CARGO_REGISTRIES_")?.strip_suffix("_INDEX")?;
    Some(registry.to_ascii_lowercase().replace('_', "-"))
}

enum Main {
    Default(Mirror),
    Replaced(Mirror),
}

impl Config {
    /// `cargo config get` is unstable, so this reads the files that cargo would in `/`.
    async fn load() -> Result<Self> {
        let home = env::var_os("CARGO_HOME").map(PathBuf::from).or_else(|| Some(env::home_dir()?.join(".cargo")));
        let mut config = Self::default();
        for dir in home.into_iter().chain(["/.cargo".into()]) {
            for path in ["config", "config.toml"].map(|name| dir.join(name)) {
                let why = match tokio::fs::read_to_string(&path).await {
                    Err(error) if error.kind() == io::ErrorKind::NotFound => continue,
                    Err(error) => error.to_string(),
                    Ok(text) if config.lay_over(&text) => break,
                    Ok(_) => "it is not valid".into(),
                };
                let message = format!("cannot read the server's cargo settings in {}: {why}", path.display());
                return Err(unusable(message, "correct that file, or allow the mirror's hosts by name"));
            }
        }
        for (name, value) in env::vars_os() {
            if let Some(registry) = name.to_str().and_then(registry_of_variable) {
                let known = config.registries.keys().find(|it| it.to_ascii_lowercase().replace('_', "-") == registry);
                config.registries.entry(known.cloned().unwrap_or(registry)).or_default().index =
                    value.into_string().ok();
            }
        }
        Ok(config)
    }

    /// Whether `text` is valid. The parser's error is dropped, since it quotes the line.
    fn lay_over(&mut self, text: &str) -> bool {
        let Ok(upper) = toml::from_str::<Self>(text) else { return false };
        for (own, upper) in [(&mut self.source, upper.source), (&mut self.registries, upper.registries)] {
            for (name, upper) in upper {
                let own = own.entry(name).or_default();
                own.replace_with = upper.replace_with.or(own.replace_with.take());
                own.index = upper.index.or(own.index.take());
            }
        }
        true
    }

    fn replacement(&self) -> Result<Option<Mirror>> {
        let next = |name: &&str| self.source.get(*name)?.replace_with.as_deref();
        // A chain that is longer than the table goes round in a circle.
        let chain = std::iter::successors(next(&DEFAULT), next).take(self.source.len());
        let Some(last) = chain.last() else { return Ok(None) };
        let entry = self.source.get(last).or(self.registries.get(last)).filter(|it| it.replace_with.is_none());
        entry.map(Entry::sparse_index).transpose()?.flatten().map(Some).ok_or_else(|| {
            unusable(
                "the server's cargo replaces its default registry with something other than a sparse index",
                "use a `sparse+https://` mirror, or allow hosts by name: a git index needs more than downloads",
            )
        })
    }
}

impl Entry {
    fn sparse_index(&self) -> Result<Option<Mirror>> {
        Mirror::parse("cargo", self.index.as_deref().and_then(|it| it.strip_prefix("sparse+")).unwrap_or_default())
    }
}

/// No command prints it, but an error does. With a proxy of an unknown scheme, cargo fails before it opens a socket.
async fn default_index() -> Result<Mirror> {
    let home = tempfile::tempdir().map_err(Error::internal)?;
    let arguments =
        ["search", "x", "--registry", DEFAULT, "--config", "http.proxy='none://0'", "--config", "net.retry=0"];
    let tool = Tool::new("cargo", "cargo", &arguments).env("CARGO_HOME", home.path()).env("RUSTUP_AUTO_INSTALL", "0");
    let index = Mirror::parse("cargo", index_in_error(&tool.run().await?.stderr).unwrap_or_default())?;
    index.ok_or_else(|| no_answer("cargo", "it does not name its default index", "cargo --version"))
}

fn index_in_error(stderr: &str) -> Option<&str> {
    stderr.split('`').filter(|it| it.starts_with("https://")).find_map(|it| it.strip_suffix("config.json"))
}

async fn describe(config: &Config, main: Main, fetch: &Fetch) -> Result<Sources> {
    let (mut text, main) = match main {
        Main::Default(index) => (String::new(), index),
        Main::Replaced(index) => (
            format!("source.{DEFAULT}.replace-with = 'stockade'\nsource.stockade.registry = 'sparse+{index}'\n"),
            index,
        ),
    };
    let mut indexes = vec![main];
    let is_plain = |name: &str| !name.is_empty() && name.chars().all(|it| it.is_alphanumeric() || "-_".contains(it));
    for (name, entry) in config.registries.iter().filter(|(name, _)| is_plain(name)) {
        if let Some(index) = entry.sparse_index()? {
            text += &format!("registries.'{name}'.index = 'sparse+{index}'\n");
            indexes.push(index);
        }
    }
    let mut found = join_all(indexes.iter().map(|index| storage(index, fetch))).await.into_iter();
    indexes.extend(found.next().transpose()?);
    // A private registry refuses to answer, and that must not keep sandboxes from the main one.
    for result in found {
        indexes.extend(result.inspect_err(|error| tracing::warn!(%error, "a cargo registry has only its index")));
    }
    Ok(Sources { origins: origins(&indexes), files: [(SETTINGS.into(), text)].into(), ..Sources::default() })
}

/// Where an index says that its crates are.
async fn storage(index: &Mirror, fetch: &Fetch) -> Result<Mirror> {
    #[derive(Deserialize)]
    struct IndexConfig {
        dl: String,
    }
    let url = format!("{}/config.json", index.to_string().trim_end_matches('/'));
    let failed = |why: String| {
        let hint = "check that the server can reach that index without credentials";
        Error::new(Code::BadGateway, format!("cannot learn the hosts of `@cargo` from {url}: {why}"), hint)
    };
    let reply = tokio::time::timeout(FETCH_LIMIT, fetch(url.clone())).await;
    let body = reply.unwrap_or_else(|late| Err(late.into())).map_err(|error| failed(error.to_string()))?;
    let download = serde_json::from_slice::<IndexConfig>(&body).map(|it| it.dl).unwrap_or_default();
    Mirror::parse("cargo", &download)?.ok_or_else(|| failed("it names no place to download from".into()))
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use futures_util::FutureExt;

    use super::super::mirror::tests::{assert_no_secret, urls_with_secrets};
    use super::*;

    const REPLACED: &str = "source.crates-io.replace-with = 'a'\n";

    /// Only the index at `m.test` answers, and it names `download`.
    async fn ask(files: &[&str], download: &str) -> Result<Sources> {
        let mut config = Config::default();
        assert!(files.iter().all(|text| config.lay_over(text)));
        let body = serde_json::json!({"dl": download}).to_string();
        let fetch: Fetch = Arc::new(move |url| {
            assert_no_secret(&url, "fetch");
            let reply = url.contains("//m.test").then(|| body.clone().into());
            std::future::ready(reply.ok_or_else(|| io::Error::other("401"))).boxed()
        });
        describe(&config, Main::Replaced(config.replacement()?.unwrap()), &fetch).await
    }

    #[tokio::test]
    async fn replacements_are_followed_and_a_private_registry_spoils_nothing() {
        let upper = "source.a.replace-with = 'b'\nregistries.b.index = 'sparse+https://m.test/i/'\n\
                     registries.c.index = 'sparse+https://n.test/'\nregistries.d.index = 'https://git.test/'";
        let sources = ask(&[REPLACED, upper], "https://dl.test/{crate}/{version}").await.unwrap();
        assert_eq!(sources.origins, ["https://dl.test", "https://m.test", "https://n.test"]);
        let mut written = Config::default();
        assert!(written.lay_over(&sources.files[SETTINGS]));
        assert_eq!(written.replacement().unwrap().unwrap().to_string(), "https://m.test/i/");
        assert_eq!(written.registries.keys().collect::<Vec<_>>(), ["b", "c"]);
    }

    #[tokio::test]
    async fn a_replacement_that_cannot_serve_a_sandbox_is_an_error() {
        for source in [
            "replace-with = 'a'",
            "directory = 'vendor'",
            "registry = 'https://m.test/git'",
            "registry = 'sparse+https://down.test/'",
        ] {
            assert!(ask(&[REPLACED, &format!("source.a.{source}")], "https://dl.test").await.is_err(), "{source}");
        }
        assert!(Config::default().replacement().unwrap().is_none());
    }

    #[test]
    fn the_default_index_is_read_from_an_error() {
        let error = "error: download of config.json failed\n  failed to download from `https://i.test/config.json`\n";
        assert_eq!(index_in_error(error), Some("https://i.test/"));
    }

    #[tokio::test]
    async fn credentials_never_survive() {
        for url in urls_with_secrets() {
            let text = format!("[registries.a]\nindex = 'sparse+{url}'\ntoken = 'SECRET'");
            assert_no_secret(&ask(&[REPLACED, &text], &url).await, &url);
        }
    }
}
