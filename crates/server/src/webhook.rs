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

pub fn web_url(text: &str, what: &str, table: &str) -> Result<Uri> {
    let is_web = |url: &Uri| {
        matches!(url.scheme_str(), Some("http" | "https"))
            && !url.authority().is_none_or(|it| it.as_str().contains('@'))
    };
    text.parse().ok().filter(is_web).ok_or_else(|| {
        let message = format!("{what} is not an http:// or https:// URL without credentials");
        Error::invalid(message, format!("correct it under [{table}]"))
    })
}

impl Webhook {
    /// `table` is where the configuration has it.
    pub fn configure(config: &config::Webhook, table: &str) -> Result<Option<Self>> {
        let url = config.url.as_ref().map(|url| web_url(url, "the webhook's `url`", table)).transpose()?;
        if url.is_none() && config.secret.is_some() && table != "webhook" {
            return Err(Error::invalid("the webhook has no `url`", format!("give one under [{table}]")));
        }

        if url.is_none() && config.secret.is_none() {
            return Ok(None);
        }
        let key = config.secret.as_deref().and_then(WebhookKey::parse).ok_or_else(|| {
            Error::invalid(
                "the webhook's `secret` is missing, or has under 16 bytes",
                format!("make one for [{table}] with: echo whsec_$(openssl rand -base64 32)"),
            )
        })?;
        Ok(Some(Self { url, key }))
    }

    pub async fn start(self, control: Control, outside: Arc<Outside>) -> Result<()> {
        let notices = control.own_notices().await?;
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
            let Err(error) = self.post(outside, &id, "application/json", body.clone().into()).await else { return };
            tracing::warn!(notice = id, %error, "cannot deliver to the webhook");
        }
    }

    pub async fn post(&self, outside: &Outside, id: &str, kind: &str, body: bytes::Bytes) -> std::io::Result<()> {
        let Some(url) = &self.url else { return Ok(()) };
        let mut request = Request::post(url).header("content-type", kind);
        for (name, value) in HEADERS.into_iter().zip(self.key.sign(id, &body)) {
            request = request.header(name, value);
        }
        outside.request(request.body(body).map_err(std::io::Error::other)?).await.map(drop)
    }
}
