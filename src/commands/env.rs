use std::collections::BTreeMap;

use sha2::{Digest, Sha256};
use stockade_api::{Address, ApiKey, BUILT_IN_TEMPLATES, Code, CreateKey, Error, HOST_TEMPLATE, InProject, IssuedKey};
use stockade_api::{PolicyRequest, PullRequest, Quotas, Result};
use stockade_client::{Client, xdg_folder};
use stockade_policy::{Policy, Target};

use crate::own_files::{self, quoted};
use crate::policy_options::PolicyOptions;
use crate::{connect, making, print};

#[derive(clap::Args)]
#[command(after_help = "Use it as: eval \"$(stockade env)\"\n\n\
    It issues a key whose sandboxes reach only what the options allow. The same options give the same key again.")]
pub struct Args {
    #[command(flatten)]
    policy: PolicyOptions,
    /// Build this built-in template now, so that no create waits for it; may be repeated
    #[arg(long, value_name = "TEMPLATE", default_value = "base")]
    prepare: Vec<String>,
    /// Let the key use the `host` template, which shows it the server's /usr
    #[arg(long)]
    allow_host_template: bool,
    /// The key's project. It reaches every sandbox, secret and template there
    #[arg(long, default_value = "e2b")]
    project: stockade_api::Name,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

/// The key's default policy and its ceiling.
async fn policy(client: &Client, at: &InProject, request: PolicyRequest) -> Result<String> {
    let text = match request.policy.as_deref().map(str::parse) {
        Some(Ok(name)) => client.get_policy(at, &name).await?.policy,
        _ => request.policy.unwrap_or_default(),
    };
    let mut additions: Vec<_> = request.allow.iter().map(|flag| (flag.clone(), None)).collect();
    for name in &request.secrets {
        let secret = client.list_secrets(at).await?.items.into_iter().find(|secret| secret.name == *name);
        let missing = || {
            Error::new(
                Code::SecretNotFound,
                format!("the key's project has no secret `{name}`"),
                "set it with `stockade secret set --project e2b`, or give --project",
            )
        };
        for host in secret.ok_or_else(missing)?.binding.hosts {
            additions.push((Target::parse(&host)?.for_secret(&request.allow), Some(name)));
        }
    }
    let text =
        Policy::parse(&text)?.allowing(additions.iter().map(|(flag, secret)| (flag.as_str(), *secret)))?.to_toml();
    // A build pulls its base. This pattern covers Docker Hub, and no other registry.
    Ok(if text.lines().any(|line| line.starts_with("templates =")) {
        text
    } else {
        format!("templates = [\"*\"]\n{text}")
    })
}

/// The last one that was issued for this request, if the server still has it.
async fn key(client: &Client, request: &CreateKey) -> Result<ApiKey> {
    let digest = Sha256::digest(serde_json::json!([client.identity_text(), request]).to_string());
    let path = xdg_folder("XDG_CACHE_HOME", ".cache").map(|cache| cache.join("keys").join(hex::encode(&digest[..16])));
    let known = client.list_keys().await?;
    let saved = path.as_ref().and_then(|path| serde_json::from_slice::<IssuedKey>(&std::fs::read(path).ok()?).ok());
    let issued = match saved.filter(|saved| known.iter().any(|key| key.id == saved.details.id)) {
        Some(saved) => saved,
        None => {
            let issued = client.create_key(request).await?;
            let _ = path.map(|path| own_files::replace(&path, serde_json::json!(issued).to_string().as_bytes()));
            issued
        }
    };
    ApiKey::parse(&issued.key).ok_or_else(|| Error::internal("the key is malformed"))
}

impl Args {
    pub async fn execute(self) -> Result<()> {
        let (client, at, remote) =
            (connect::client()?, InProject { project: Some(self.project) }, connect::variable("STOCKADE_URL"));
        if remote.as_ref().is_some_and(|url| url.trim().starts_with("ssh://")) {
            return Err(Error::invalid(
                "E2B's SDKs cannot go through SSH",
                "run this on that host, or give the server's http(s) URL",
            ));
        }
        let policy = policy(&client, &at, self.policy.request()?).await?;
        let Address { url, domain, templates } = client.e2b_address().await?;
        let request = CreateKey {
            project: at.project.clone(),
            name: "e2b".parse().ok(),
            allow_host_template: self.allow_host_template || templates.values().any(|name| name == HOST_TEMPLATE),
            allow_approve: false,
            allow_set_secrets: true,
            allow_set_templates: true,
            allow_gpu: false,
            default_policy: Some(policy),
            ceiling: None,
            quotas: Quotas::default(),
        };
        let key = key(&client, &request).await?;
        for name in
            self.prepare.iter().map(|name| templates.get(name).unwrap_or(name)).filter(|name| *name != HOST_TEMPLATE)
        {
            let pull = PullRequest { image: name.clone(), name: None };
            if let Err(error) = async { making::follow(client.pull(&at, &pull).await?).await }.await {
                print::error(&error);
                if BUILT_IN_TEMPLATES.contains(&name.as_str()) {
                    print::note(format_args!(
                        "`{name} = \"host\"` under [e2b.templates] in the configuration needs no build"
                    ));
                }
            }
        }
        let url =
            remote.map_or(url, |url| url.trim().trim_end_matches('/').trim_end_matches(stockade_api::PREFIX).into());
        let mut variables: BTreeMap<&str, String> =
            ["E2B_API_URL", "E2B_SANDBOX_URL", "E2B_VOLUME_API_URL"].map(|name| (name, url.clone())).into();
        variables.extend([("E2B_API_KEY", format!("e2b_{}", key.digits())), ("E2B_DOMAIN", domain)]);
        // Python sends even loopback requests through a proxy.
        let old = connect::variable("no_proxy").or(connect::variable("NO_PROXY")).unwrap_or_default();
        let own =
            ["127.0.0.1", "localhost", ".localhost"].into_iter().filter(|own| old.split(',').all(|it| it != *own));
        let direct = old.split(',').filter(|it| !it.is_empty()).chain(own).collect::<Vec<_>>().join(",");
        variables.extend(["NO_PROXY", "no_proxy"].map(|name| (name, direct.clone())));
        if self.json {
            return print::json(&variables);
        }
        // With this, the SDKs invent a sandbox and ask no server.
        print::line("unset E2B_DEBUG")?;
        variables.iter().try_for_each(|(name, value)| print::line(format_args!("export {name}={}", quoted(value))))
    }
}
