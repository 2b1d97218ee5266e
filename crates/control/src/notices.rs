//! What the server announces: approvals that wait, and sandboxes that are about to expire.

use futures_util::stream::{self, BoxStream, StreamExt};
use stockade_api::{Name, Notice, Result};
use stockade_store::SandboxRecord;
use tokio::sync::broadcast::{Receiver, error::RecvError};

use crate::operation::Operation;
use crate::sandboxes::view;
use crate::{Caller, Control};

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
        let approvals = self.announcements().map(|it| Notice::ApprovalRequested(Box::new((*it).clone())));
        let warnings = heard(self.warnings.subscribe()).map(|it| Notice::SandboxExpiring(it.into()));
        let mut standing: Vec<_> =
            self.list_approvals(&caller).items.into_iter().map(|it| Notice::ApprovalRequested(it.into())).collect();
        for record in self.store.expiring().await?.into_iter().filter(|it| caller.oversees(&it.project)) {
            if self.will_expire(&record).await {
                standing.push(Notice::SandboxExpiring(view(record).into()));
            }
        }
        let all = stream::iter(standing).chain(stream::select(approvals, warnings));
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

    /// For the operator's webhook.
    pub async fn all_notices(&self) -> Result<BoxStream<'static, Notice>> {
        self.notices(Caller::webhook()).await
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
