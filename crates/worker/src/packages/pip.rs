//! `@pip`: the indexes that `pip install` would use.

use std::collections::BTreeSet;

use serde::Deserialize;
use stockade_api::Result;
use stockade_policy::Sources;

use super::mirror::{Mirror, none_over_http, origins};
use super::tool::{Tool, no_answer, not_installed};

/// `pip config` shows no defaults, and does not say which of its files, sections and variables wins. The parser does.
const QUESTION: &str = "
import importlib.util, json
if not importlib.util.find_spec('pip'):
    print('null')
    raise SystemExit
from pip._internal.commands import create_command
from pip._internal.models.index import PyPI
o = create_command('install').parse_args([])[0]
print(json.dumps(dict(
    indexes=[] if o.no_index else [o.index_url] + o.extra_index_urls, links=o.find_links, trusted=o.trusted_hosts,
    default_index=PyPI.simple_url, default_storage=PyPI.file_storage_domain)))
";
const BY_HAND: &str = "python3 -m pip config debug";

#[derive(Deserialize)]
struct Answer {
    indexes: Vec<String>,
    links: Vec<String>,
    trusted: Vec<String>,
    default_index: String,
    /// The host that has the default index's files.
    default_storage: String,
}

pub async fn sources() -> Result<Sources> {
    parse(&Tool::new("pip", "python3", &["-c", QUESTION]).answer(BY_HAND).await?)
}

fn parse(json: &str) -> Result<Sources> {
    let answer: Option<Answer> =
        serde_json::from_str(json).map_err(|_| no_answer("pip", "its answer is not understood", BY_HAND))?;
    let answer = answer.ok_or_else(|| not_installed("pip", "python3 -m pip"))?;
    let (indexes, links) = (Mirror::parse_all("pip", &answer.indexes)?, Mirror::parse_all("pip", &answer.links)?);
    let default = Mirror::parse("pip", &answer.default_index)?.map(|it| it.origin());
    let uses_default = indexes.iter().any(|index| Some(index.origin()) == default);
    let storage = Mirror::parse_all("pip", uses_default.then(|| format!("https://{}", answer.default_storage)))?;
    let origins = origins(indexes.iter().chain(&links).chain(&storage));
    if origins.is_empty() {
        return Err(none_over_http("pip"));
    }
    // Over HTTPS a sandbox sees the proxy's certificate, so only plain HTTP needs the exception.
    let is_trusted = |place: &String| answer.trusted.iter().any(|it| covers(&it.to_ascii_lowercase(), place));
    let plain = indexes.iter().chain(&links).filter(|it| it.is_plain_http());
    let trusted: BTreeSet<_> = plain.map(Mirror::authority).filter(is_trusted).collect();
    let (first, extra) = indexes.split_at(indexes.len().min(1));
    let env = [
        ("PIP_INDEX_URL", spaced(first)),
        ("PIP_EXTRA_INDEX_URL", spaced(extra)),
        ("PIP_NO_INDEX", spaced(indexes.is_empty().then_some(1))),
        ("PIP_FIND_LINKS", spaced(&links)),
        ("PIP_TRUSTED_HOST", spaced(&trusted)),
        ("PIP_DISABLE_PIP_VERSION_CHECK", "1".into()),
        ("UV_INDEX_URL", spaced(first)),
        ("UV_EXTRA_INDEX_URL", spaced(extra)),
    ];
    let env = env.into_iter().filter(|(_, value)| !value.is_empty()).map(|(name, value)| (name.into(), value));
    Ok(Sources { origins, env: env.collect(), ..Sources::default() })
}

/// A trusted host with no port stands for all of its ports.
fn covers(trusted: &str, authority: &str) -> bool {
    authority.strip_prefix(trusted).is_some_and(|rest| rest.is_empty() || rest.starts_with(':'))
}

fn spaced(items: impl IntoIterator<Item = impl ToString>) -> String {
    items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use super::super::mirror::tests::{assert_no_secret, urls_with_secrets};
    use super::*;

    fn ask(indexes: &[&str], links: &[&str], trusted: &[&str]) -> Result<Sources> {
        let answer = serde_json::json!({"indexes": indexes, "links": links, "trusted": trusted,
            "default_index": "https://index.test/simple", "default_storage": "files.test"});
        parse(&answer.to_string())
    }

    #[test]
    fn the_default_storage_comes_only_with_the_default_index() {
        let default = ask(&["https://index.test/simple/"], &[], &[]).unwrap();
        assert_eq!(default.origins, ["https://files.test", "https://index.test"]);
        let own = ask(&["http://m.test:81/s", "https://n.test/s"], &["/srv"], &["M.test", "n.test", "o.test"]).unwrap();
        assert_eq!(own.origins, ["http://m.test:81", "https://n.test"]);
        assert_eq!(own.env["PIP_INDEX_URL"], "http://m.test:81/s");
        assert_eq!(own.env["PIP_EXTRA_INDEX_URL"], "https://n.test/s");
        assert_eq!(own.env["PIP_TRUSTED_HOST"], "m.test:81");
    }

    #[test]
    fn links_alone_will_do_but_folders_alone_will_not() {
        assert_eq!(ask(&[], &["https://m.test/w"], &[]).unwrap().env["PIP_NO_INDEX"], "1");
        assert!(ask(&["file:///srv"], &["/srv"], &[]).is_err());
        assert!(parse("null\n").unwrap_err().message.contains("not installed"));
    }

    #[test]
    fn credentials_never_survive() {
        for url in urls_with_secrets() {
            assert_no_secret(&(ask(&[&url, &url], &[&url], &[&url]), parse(&format!("{url:?}"))), &url);
        }
    }
}
