//! Tells the operator's webhook of each new approval.

use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use hyper::{Request, Uri};
use serde_json::json;
use stockade_api::{Approval, Error, Result};
use stockade_control::{Control, WebhookKey};
use stockade_worker::Outside;

use crate::config::Approvals;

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
    pub fn configure(config: &Approvals) -> Result<Option<Self>> {
        let is_web = |url: &Uri| {
            matches!(url.scheme_str(), Some("http" | "https"))
                && !url.authority().is_none_or(|it| it.as_str().contains('@'))
        };
        let bad_url = || {
            Error::invalid(
                "`webhook` is not an http:// or https:// URL without credentials",
                "correct it under [approvals]",
            )
        };
        let url = config.webhook.as_ref().map(|url| url.parse().ok().filter(is_web).ok_or_else(bad_url)).transpose()?;
        if url.is_none() && config.webhook_secret.is_none() {
            return Ok(None);
        }
        let key = config.webhook_secret.as_deref().and_then(WebhookKey::parse).ok_or_else(|| {
            Error::invalid(
                "`webhook_secret` is missing, or has under 16 bytes",
                "make one with: echo whsec_$(openssl rand -base64 32)",
            )
        })?;
        Ok(Some(Self { url, key }))
    }

    pub fn start(self, control: Control, outside: Arc<Outside>) {
        let announcements = control.announcements();
        tokio::spawn(async move {
            announcements
                .for_each_concurrent(AT_ONCE, |approval| self.deliver_while_waiting(&control, &outside, approval))
                .await;
        });
    }

    /// A sandbox that asks and withdraws must not keep others' approvals from a slow webhook.
    async fn deliver_while_waiting(&self, control: &Control, outside: &Outside, approval: Arc<Approval>) {
        let waiting = async {
            while control.is_waiting(&approval) {
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        };
        tokio::select! {
            biased;
            () = waiting => {}
            () = self.deliver(outside, &approval) => {}
        }
    }

    async fn deliver(&self, outside: &Outside, approval: &Approval) {
        let Some(url) = &self.url else { return };
        let body =
            json!({ "type": "approval.requested", "timestamp": approval.created_at, "data": *approval }).to_string();
        for delay in DELAYS {
            tokio::time::sleep(Duration::from_secs(delay)).await;
            let mut request = Request::post(url).header("content-type", "application/json");
            for (name, value) in HEADERS.into_iter().zip(self.key.sign(&approval.id, body.as_bytes())) {
                request = request.header(name, value);
            }
            let Ok(request) = request.body(body.clone().into()) else {
                return;
            };
            let Err(error) = outside.request(request).await else { return };
            tracing::warn!(approval = approval.id, %error, "cannot deliver to the webhook");
        }
    }
}
