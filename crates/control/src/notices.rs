//! What the server announces: approvals that wait, and sandboxes that are about to expire.

use std::collections::HashSet;

use futures_util::stream::{self, BoxStream, StreamExt};
use stockade_api::{Name, Notice, Result};
use stockade_store::SandboxRecord;
use tokio::sync::broadcast::{Receiver, error::RecvError};

use crate::operation::Operation;
use crate::sandboxes::view;
use crate::{Caller, Control};

const LOOK_EVERY: std::time::Duration = std::time::Duration::from_millis(500);

/// A listener that falls behind misses some.
pub fn heard<T: Clone + Send + 'static>(receiver: Receiver<T>) -> BoxStream<'static, T> {
    let next = |mut receiver: Receiver<T>| async move {
        loop {
            match receiver.recv().await {
                Ok(item) => return Some((item, receiver)),
                Err(RecvError::Lagged(_)) => {}
                Err(RecvError::Closed) => return None,
            }
        }
    };
    stream::unfold(receiver, next).boxed()
}

fn project(notice: &Notice) -> &Name {
    match notice {
        Notice::ApprovalRequested(approval) => &approval.project,
        Notice::SandboxExpiring(sandbox) => &sandbox.project,
    }
}

impl Control {
    /// Those that still hold, then each new one. One may come twice. The administrator gets every project's.
    pub async fn notices(&self, caller: Caller) -> Result<BoxStream<'static, Notice>> {
        let all = if self.cluster.is_some() {
            self.shared_notices(caller.clone()).await?
        } else {
            self.own_notices().await?
        };
        let (control, listener) = (self.clone(), caller.clone());
        let is_admitted = move |_: &Notice| {
            let (control, listener) = (control.clone(), listener.clone());
            async move { control.still_admits(&listener).await }
        };
        Ok(all
            .filter(move |notice| std::future::ready(caller.oversees(project(notice))))
            .take_while(is_admitted)
            .boxed())
    }

    /// Of this worker's sandboxes, in every project. In a cluster each worker sends these to the operator's webhook.
    pub async fn own_notices(&self) -> Result<BoxStream<'static, Notice>> {
        let approvals = self.announcements().map(|it| Notice::ApprovalRequested(Box::new((*it).clone())));
        let warnings = heard(self.warnings.subscribe()).map(|it| Notice::SandboxExpiring(it.into()));
        let mut standing: Vec<_> =
            self.own_approvals().into_iter().map(|it| Notice::ApprovalRequested(it.into())).collect();
        for record in self.store.expiring().await?.into_iter().filter(|it| self.owns(it)) {
            if self.will_expire(&record).await {
                standing.push(Notice::SandboxExpiring(view(record).into()));
            }
        }
        Ok(stream::iter(standing).chain(stream::select(approvals, warnings)).boxed())
    }

    /// Of all workers, as the store has them.
    async fn shared_notices(&self, caller: Caller) -> Result<BoxStream<'static, Notice>> {
        let mut seen = HashSet::new();
        let standing = self.unseen_notices(&caller, &mut seen).await?;
        let next = |(control, caller, mut seen): (Self, Caller, HashSet<String>)| async move {
            tokio::time::sleep(LOOK_EVERY).await;
            let new = control.unseen_notices(&caller, &mut seen).await.unwrap_or_default();
            Some((stream::iter(new), (control, caller, seen)))
        };
        Ok(stream::iter(standing).chain(stream::unfold((self.clone(), caller, seen), next).flatten()).boxed())
    }

    async fn unseen_notices(&self, caller: &Caller, seen: &mut HashSet<String>) -> Result<Vec<Notice>> {
        let (approvals, expiring) = (self.list_approvals(caller).await?.items, self.store.expiring().await?);
        let before = std::mem::take(seen);
        let mut is_new = |key: String| !before.contains(&key) & seen.insert(key);
        let mut new: Vec<_> = approvals
            .into_iter()
            .filter(|it| is_new(it.id.clone()))
            .map(|it| Notice::ApprovalRequested(it.into()))
            .collect();
        for record in expiring.into_iter().filter(|it| caller.oversees(&it.project) && !it.settings.ephemeral) {
            if is_new(format!("{} {:?} {:?}", record.id, record.ends_at, record.lapses_at)) {
                new.extend(
                    Some(self.measured(record).await)
                        .filter(|it| !it.awaits_review)
                        .map(|it| Notice::SandboxExpiring(it.into())),
                );
            }
        }
        Ok(new)
    }

    pub(crate) async fn warn_of_expiry(&self, record: SandboxRecord) -> Result<()> {
        self.store.mark_warned(record.id.clone()).await?;
        if self.will_expire(&record).await {
            let operation = Operation::new(&Caller::system(record.project.clone()), "expiring", "")?;
            self.finish(self.begin(operation.on(&record.id).aside()).await?, "ok".into()).await;
            let _ = self.warnings.send(view(record));
        }
        Ok(())
    }

    async fn will_expire(&self, record: &SandboxRecord) -> bool {
        !record.settings.ephemeral && !self.holds_work(record).await
    }
}
