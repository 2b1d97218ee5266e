//! The workers' pods. While Kubernetes cannot be reached, the last that it said holds.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use serde::Deserialize;
use stockade_api::Result;
use tokio::sync::watch;

use crate::Kubernetes;
use crate::kubernetes::List;

const RETRY_AFTER: Duration = Duration::from_secs(1);

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Pod {
    metadata: Metadata,
    #[serde(default)]
    status: PodStatus,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Metadata {
    name: String,
    uid: String,
    deletion_timestamp: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default)]
struct PodStatus {
    #[serde(rename = "podIP")]
    address: Option<String>,
    conditions: Vec<Condition>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Condition {
    #[serde(rename = "type")]
    kind: String,
    status: String,
    last_transition_time: Option<String>,
}

impl Pod {
    /// The name of the worker in a pod. One that takes another's name is another worker.
    pub fn worker_in(name: &str, uid: &str) -> String {
        format!("{name}.{uid:.8}")
    }

    fn worker(&self) -> String {
        Self::worker_in(&self.metadata.name, &self.metadata.uid)
    }

    fn readiness(&self) -> Option<&Condition> {
        self.status.conditions.iter().find(|it| it.kind == "Ready")
    }

    /// Nothing unless it is ready.
    pub fn serving_at(&self) -> Option<IpAddr> {
        self.readiness().filter(|it| it.status == "True").and(self.status.address.as_ref())?.parse().ok()
    }

    /// Nothing for one that is alive. Otherwise, text that stays the same only for as long as it stays down.
    pub fn outage(pod: Option<&Self>) -> Option<String> {
        let Some(pod) = pod else { return Some("gone".into()) };
        pod.serving_at()
            .is_none()
            .then(|| pod.readiness().and_then(|it| it.last_transition_time.clone()).unwrap_or_default())
    }
}

pub struct Pods {
    api: Kubernetes,
    /// By the name of the worker.
    known: watch::Sender<BTreeMap<String, Pod>>,
}

impl Pods {
    /// Fails unless Kubernetes answers now. From then on it is followed in the background.
    pub async fn follow(api: Kubernetes) -> Result<Arc<Self>> {
        let pods = Arc::new(Self { api, known: Default::default() });
        let (mut version, followed) = (Some(pods.list().await?), pods.clone());
        tokio::spawn(async move {
            loop {
                let reached = match version {
                    Some(version) => {
                        followed.api.watch(version, |pod, is_deleted| followed.note(pod, is_deleted)).await
                    }
                    None => followed.list().await.map(Some),
                };
                version =
                    reached.inspect_err(|error| tracing::warn!(%error, "cannot follow the workers")).ok().flatten();
                if version.is_none() {
                    tokio::time::sleep(RETRY_AFTER).await;
                }
            }
        });
        Ok(pods)
    }

    async fn list(&self) -> Result<String> {
        let List { items, metadata } = self.api.list(None).await?;
        self.known.send_replace(items.into_iter().map(|pod| (pod.worker(), pod)).collect());
        Ok(metadata.resource_version)
    }

    fn note(&self, pod: Pod, is_deleted: bool) {
        self.known.send_modify(|known| {
            drop(if is_deleted { known.remove(&pod.worker()) } else { known.insert(pod.worker(), pod) })
        });
    }

    pub fn get(&self, worker: &str) -> Option<Pod> {
        self.known.borrow().get(worker).cloned()
    }

    /// The same, but asked for now.
    pub async fn look_up(&self, worker: &str) -> Result<Option<Pod>> {
        let name = worker.rsplit_once('.').map_or(worker, |(name, _)| name);
        Ok(self.api.list(Some(name)).await?.items.into_iter().find(|pod| pod.worker() == worker))
    }

    pub fn is_alive(&self, worker: &str) -> bool {
        self.known.borrow().get(worker).is_some_and(|pod| pod.serving_at().is_some())
    }

    /// In the order of their names, with those that are being deleted.
    pub fn alive(&self) -> Vec<String> {
        self.matching(|_| true)
    }

    /// The same without those.
    pub fn staying(&self) -> Vec<String> {
        self.matching(|pod| pod.metadata.deletion_timestamp.is_none())
    }

    fn matching(&self, is_wanted: fn(&Pod) -> bool) -> Vec<String> {
        self.known
            .borrow()
            .iter()
            .filter(|(_, pod)| pod.serving_at().is_some() && is_wanted(pod))
            .map(|(name, _)| name.clone())
            .collect()
    }

    pub async fn until_gone(&self, worker: &str) {
        let _ = self.known.subscribe().wait_for(|known| known.get(worker).and_then(Pod::serving_at).is_none()).await;
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_a_ready_pod_with_an_address_is_alive_and_each_outage_is_told_from_the_last() {
        let outage = |status| {
            Pod::outage(Some(
                &Pod::deserialize(json!({ "metadata": { "name": "a", "uid": "b" }, "status": status })).unwrap(),
            ))
        };
        let ready = |status, at| json!([{ "type": "Initialized", "status": "True" }, { "type": "Ready", "status": status, "lastTransitionTime": at }]);
        assert_eq!(outage(json!({ "podIP": "2001:db8::1", "conditions": ready("True", "1") })), None);
        assert_eq!(outage(json!({ "podIP": "192.0.2.1", "conditions": ready("False", "2") })), Some("2".into()));
        assert_eq!(outage(json!({ "podIP": "192.0.2.1", "conditions": ready("Unknown", "3") })), Some("3".into()));
        assert!(outage(json!({ "conditions": ready("True", "1") })).is_some() && outage(json!({})).is_some());
        assert!(Pod::outage(None).is_some());
    }
}
