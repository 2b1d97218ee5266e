//! Has every way out report what it has carried.

use std::sync::Weak;
use std::time::Duration;

use super::{Isolates, Sandboxes};

const REPORT_TRAFFIC_EVERY: Duration = Duration::from_secs(1);

pub async fn report_traffic(sandboxes: &Sandboxes, isolates: &Isolates, is_last: bool) {
    let mut all: Vec<_> = sandboxes.lock().values().map(|sandbox| sandbox.network.egress.clone()).collect();
    all.extend(isolates.lock().values().map(|isolate| isolate.network.egress.clone()));
    for egress in all {
        egress.report(is_last).await;
    }
}

pub async fn keep_reporting(sandboxes: Weak<Sandboxes>, isolates: Weak<Isolates>) {
    while let Some((sandboxes, isolates)) = sandboxes.upgrade().zip(isolates.upgrade()) {
        report_traffic(&sandboxes, &isolates, false).await;
        tokio::time::sleep(REPORT_TRAFFIC_EVERY).await;
    }
}
