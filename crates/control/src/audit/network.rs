//! The records of what a sandbox did on the network.

use serde_json::json;
use stockade_api::{AuditEvent, Denial, Result};
use stockade_policy::Visit;
use stockade_store::{Facts, event};
use stockade_worker::{NetworkEvent, Owner};

use crate::Control;
use crate::operation::facts;

impl Control {
    pub(crate) async fn record_network(
        &self,
        Owner { project, sandbox }: &Owner,
        happened: NetworkEvent,
    ) -> Result<()> {
        let (outcome, detail) = match happened {
            NetworkEvent::Allowed { visit: Visit { host, port, method, path, .. }, rule, secrets } => (
                Some("allowed"),
                json!({ "host": host, "port": port, "method": method, "path": path, "rule": rule, "secrets": secrets }),
            ),
            NetworkEvent::Refused(Denial { host, port, method, path, reason, .. }) => (
                Some("refused"),
                json!({ "host": host, "port": port, "method": method, "path": path, "reason": reason }),
            ),
            NetworkEvent::Summary(hosts) => {
                let [allowed, refused] = [0, 1].map(|which| hosts.values().map(|counts| counts[which]).sum::<u64>());
                let hosts = hosts
                    .into_iter()
                    .map(|(host, [allowed, refused])| (host, json!({ "allowed": allowed, "refused": refused })));
                (None, json!({ "allowed": allowed, "refused": refused, "hosts": hosts.collect::<Facts>() }))
            }
        };
        let (kind, detail) =
            (outcome.map_or("network_summary", |_| "network"), self.redacted(project, facts(detail)).await?);
        let outcome = outcome.map(String::from);
        self.store.add_event(AuditEvent { outcome, ..event(kind, project, "sandbox", Some(sandbox), detail) }).await
    }
}
