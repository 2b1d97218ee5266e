//! Tells the operator's webhook of each notice.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use hyper::{Request, Uri};
use serde_json::json;
use stockade_api::{Error, Notice, Result};
use stockade_control::{Control, WebhookKey};
use stockade_worker::Outside;

use crate::config;

pub const HEADERS: [&str; 3] = ["webhook-id", "webhook-timestamp", "webhook-signature"];
/// Before each try, in seconds.
const DELAYS: [u64; 5] = [0, 1, 4, 15, 60];
const AT_ONCE: usize = 64;

pub struct Webhook {
    /// Without one, signed answers are still taken.
    url: Option<Uri>,
    pub key: WebhookKey,
}

impl Webhook {
    pub fn configure(config: &config::Webhook) -> Result<Option<Self>> {
        let is_web = |url: &Uri| {
            matches!(url.scheme_str(), Some("http" | "https"))
                && !url.authority().is_none_or(|it| it.as_str().contains('@'))
        };
        let bad_url = || {
            Error::invalid(
                "the webhook's `url` is not an http:// or https:// URL without credentials",
                "correct it under [webhook]",
            )
        };
        let url = config.url.as_ref().map(|url| url.parse().ok().filter(is_web).ok_or_else(bad_url)).transpose()?;
        if url.is_none() && config.secret.is_none() {
            return Ok(None);
        }
        let key = config.secret.as_deref().and_then(WebhookKey::parse).ok_or_else(|| {
            Error::invalid(
                "the webhook's `secret` is missing, or has under 16 bytes",
                "make one with: echo whsec_$(openssl rand -base64 32)",
            )
        })?;
        Ok(Some(Self { url, key }))
    }

    pub async fn start(self, control: Control, outside: Arc<Outside>) -> Result<()> {
        let notices = control.all_notices().await?;
        tokio::spawn(async move {
            notices
                .for_each_concurrent(AT_ONCE, |notice| self.deliver_while_it_holds(&control, &outside, notice))
                .await;
        });
        Ok(())
    }

    /// A sandbox that asks and withdraws must not keep others' approvals from a slow webhook.
    async fn deliver_while_it_holds(&self, control: &Control, outside: &Outside, notice: Notice) {
        let holding = async {
            while !matches!(&notice, Notice::ApprovalRequested(approval) if !control.is_waiting(approval)) {
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        };
        tokio::select! {
            biased;
            () = holding => {}
            () = self.deliver(outside, &notice) => {}
        }
    }

    async fn deliver(&self, outside: &Outside, notice: &Notice) {
        let Some(url) = &self.url else { return };
        let (id, time) = match notice {
            Notice::ApprovalRequested(approval) => (approval.id.clone(), approval.created_at),
            Notice::SandboxExpiring(it) => {
                (format!("{}-{}", it.id, it.expires_at.unwrap_or_default().as_second()), jiff::Timestamp::now())
            }
        };
        let mut body = json!(notice);
        body["timestamp"] = json!(time);
        let body = body.to_string();
        for delay in DELAYS {
            tokio::time::sleep(Duration::from_secs(delay)).await;
            let mut request = Request::post(url).header("content-type", "application/json");
            for (name, value) in HEADERS.into_iter().zip(self.key.sign(&id, body.as_bytes())) {
                request = request.header(name, value);
            }
            let Ok(request) = request.body(body.clone().into()) else {
                return;
            };
            let Err(error) = outside.request(request).await else { return };
            tracing::warn!(notice = id, %error, "cannot deliver to the webhook");
        }
    }
}
