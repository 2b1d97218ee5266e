//! Sends the audit log to the operator's webhook: in order, at least once, and for as long as it takes.

use std::sync::Arc;
use std::time::Duration;

use futures_util::TryStreamExt;
use stockade_api::{Error, Result};
use stockade_control::Control;
use stockade_evidence::record_seq;
use stockade_worker::Outside;

use crate::webhook::Webhook;

/// Between tries, the first and the longest.
const DELAYS: [Duration; 2] = [Duration::from_millis(500), Duration::from_secs(60)];

pub struct Delivery(Control);

pub fn start(webhook: Webhook, control: Control, outside: Arc<Outside>) -> Delivery {
    let delivery = Delivery(control.clone());
    tokio::spawn(async move {
        let mut delay = DELAYS[0];
        loop {
            until_turn(&control, true).await;
            let error = tokio::select! {
            followed = follow(&webhook, &control, &outside, &mut delay) => match followed { Ok(()) => return, Err(error) => error },
            () = until_turn(&control, false) => continue,
            };
            tracing::warn!(%error, "cannot deliver the audit log to its webhook");
            tokio::time::sleep(delay).await;
            delay = DELAYS[1].min(2 * delay);
        }
    });
    delivery
}

/// In a cluster, one worker at a time delivers.
async fn until_turn(control: &Control, is_own: bool) {
    while control.delivers_audit() != is_own {
        tokio::time::sleep(Duration::from_secs(1)).await;
    }
}

async fn follow(webhook: &Webhook, control: &Control, outside: &Outside, delay: &mut Duration) -> Result<()> {
    let mut batches = control.undelivered_records().await?;
    while let Some(lines) = batches.try_next().await? {
        let seqs = || lines.split(|byte| *byte == b'\n').filter_map(record_seq);
        let Some((first, last)) = seqs().next().zip(seqs().next_back()) else { continue };
        webhook
            .post(outside, &format!("audit-{first}-{last}"), "application/x-ndjson", lines)
            .await
            .map_err(Error::internal)?;
        control.mark_delivered(last).await?;
        *delay = DELAYS[0];
    }
    Ok(())
}

impl Delivery {
    pub async fn flush(self) {
        while self.0.delivers_audit() && self.0.has_undelivered().await.unwrap_or(false) {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    }
}
