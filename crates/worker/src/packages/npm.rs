//! `@npm`: the main registry, and those of scopes.

use serde_json::{Map, Value};
use stockade_api::Result;
use stockade_policy::Sources;

use super::mirror::{Mirror, none_over_http, origins, unusable};
use super::tool::{Tool, no_answer};
use crate::template::ADDED_ROOTS;

/// Scopes go in a file, since a shell may drop a variable with `@` or `:` in its name.
const SETTINGS: &str = "/etc/stockade/npmrc";
const BY_HAND: &str = "npm config list";

pub async fn sources() -> Result<Sources> {
    let arguments = ["config", "list", "--json", "--no-update-notifier", "--logs-max=0"];
    parse(&Tool::new("npm", "npm", &arguments).answer(BY_HAND).await?)
}

/// Whether `key` is like `@scope:registry`.
pub fn is_scoped_registry(key: &str) -> bool {
    let scope = key.strip_prefix('@').and_then(|rest| rest.strip_suffix(":registry"));
    scope.is_some_and(|scope| scope.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.~".contains(&byte)))
}

fn parse(json: &str) -> Result<Sources> {
    let settings: Map<String, Value> =
        serde_json::from_str(json).map_err(|_| no_answer("npm", "its answer is not understood", BY_HAND))?;
    let mirror = |value: &Value| Mirror::parse("npm", value.as_str().unwrap_or_default());
    // Npm leaves a URL that has a password out of its answer.
    let main = settings.get("registry").ok_or_else(|| {
        unusable(
            "the server's npm does not show its registry, as happens when the URL has a password in it",
            "take the password out of the URL, and give it to npm as `//HOST/:_auth`",
        )
    })?;
    let main = mirror(main)?.ok_or_else(|| none_over_http("npm"))?;
    let mut scoped = Vec::new();
    for (key, value) in settings.iter().filter(|(key, _)| is_scoped_registry(key)) {
        scoped.extend(mirror(value)?.map(|registry| (key, registry)));
    }
    let env = [
        ("NPM_CONFIG_REGISTRY", &*main.to_string()),
        ("NPM_CONFIG_GLOBALCONFIG", SETTINGS),
        // An audit is a POST, which the group refuses.
        ("NPM_CONFIG_AUDIT", "false"),
        ("NPM_CONFIG_UPDATE_NOTIFIER", "false"),
        // Builds often replace NODE_OPTIONS, through which Node otherwise trusts the proxy.
        ("NODE_EXTRA_CA_CERTS", ADDED_ROOTS),
    ]
    .map(|(name, value)| (name.into(), value.into()));
    Ok(Sources {
        origins: origins(scoped.iter().map(|(_, registry)| registry).chain([&main])),
        env: env.into(),
        files: [(SETTINGS.into(), scoped.iter().map(|(key, registry)| format!("{key}={registry}\n")).collect())].into(),
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::super::mirror::tests::{assert_no_secret, urls_with_secrets};
    use super::*;

    #[test]
    fn scopes_have_registries_of_their_own() {
        let settings = json!({"registry": "https://m.test/", "@a:registry": "http://n.test:81/a/", "@b:registry": null,
            "@c\nx=y:registry": "https://o.test/", "proxy": "http://p.test"});
        let sources = parse(&settings.to_string()).unwrap();
        assert_eq!(sources.origins, ["http://n.test:81", "https://m.test"]);
        assert_eq!(sources.env["NPM_CONFIG_REGISTRY"], "https://m.test/");
        assert_eq!(sources.files[SETTINGS], "@a:registry=http://n.test:81/a/\n");
        assert!(parse("{}").unwrap_err().hint.contains("_auth"));
    }

    #[test]
    fn credentials_never_survive() {
        for url in urls_with_secrets() {
            let settings = json!({"registry": url, "@a:registry": url, "//m.test/:_authToken": "SECRET"});
            assert_no_secret(&(parse(&settings.to_string()), parse(&format!("{url:?}"))), &url);
        }
    }
}
