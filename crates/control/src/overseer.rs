//! Answers what a sandbox's way out asks.

use std::collections::BTreeSet;

use async_trait::async_trait;
use stockade_api::{Code, Error, IdentityRequest, IdentityToken, Name, Result, Tokens};
use stockade_policy::Visit;
use stockade_store::Measure;
use stockade_worker::{Credential, NetworkEvent, Overseer, Owner, Question, Traffic};

use crate::{Caller, Control};

#[async_trait]
impl Overseer for Control {
    async fn is_approved(&self, owner: &Owner, covers: &str) -> bool {
        Control::is_approved(self, &owner.sandbox, covers).await
    }

    async fn ask(&self, owner: &Owner, question: Question) -> Result<()> {
        Control::ask(self, owner, question).await
    }

    async fn secrets(&self, owner: &Owner, names: &BTreeSet<Name>) -> Result<Vec<Credential>> {
        let mut found = Vec::new();
        for name in names {
            found.extend(self.credential(&owner.project, name).await?);
        }
        Ok(found)
    }

    async fn headers(&self, owner: &Owner, host: String, port: u16) -> Result<Vec<stockade_worker::Header>> {
        self.headers_for(&owner.sandbox, &host, port).await
    }

    async fn identity(&self, owner: &Owner, request: IdentityRequest) -> Result<IdentityToken> {
        let record = self.store.sandbox(owner.sandbox.clone()).await?;
        let record = record.ok_or_else(|| stockade_api::Error::sandbox_not_found(&owner.sandbox))?;
        self.sign_identity(Caller::visitor(owner.project.clone(), "sandbox"), record, request).await
    }

    async fn record(&self, owner: &Owner, visit: Visit) {
        if let Err(error) = self.store.add_visit(owner.sandbox.clone(), &visit).await {
            tracing::error!(%error, "cannot record what a sandbox did on the network");
        }
    }

    async fn may_send(&self, owner: &Owner) -> Result<()> {
        self.require_standing()?;
        if self.is_halting(&owner.sandbox) {
            return Err(Error::new(
                Code::BudgetExceeded,
                "the sandbox has reached a budget",
                "see `stockade budget ls`",
            ));
        }
        self.audit
            .require_sound()
            .map_err(|error| Error { message: "the server cannot write its audit log".into(), ..error })
    }

    async fn attest(&self, owner: &Owner, event: NetworkEvent) -> Result<()> {
        self.record_network(owner, event).await
    }

    async fn count_tokens(&self, owner: &Owner, model: String, tokens: Tokens) {
        let measures = vec![(owner.sandbox.clone(), Some(Measure::Tokens(model, tokens)))];
        if let Err(error) = self.charge(measures.clone()).await {
            if let Some(control) = (error.code == Code::Unavailable).then(|| self.clone()) {
                crate::cluster::keep_trying(move || {
                    let (control, measures) = (control.clone(), measures.clone());
                    async move { control.charge(measures).await }
                });
            }
            tracing::error!(%error, "cannot record a sandbox's tokens");
        }
    }

    async fn meter(&self, owner: &Owner, Traffic { sent_bytes, received_bytes }: Traffic) {
        if let Err(error) = self.store.set_traffic(owner.sandbox.clone(), sent_bytes, received_bytes).await {
            tracing::error!(%error, "cannot record a sandbox's traffic");
        }
    }
}
