//! Policies, secrets and approvals.

use hyper::Method;
use serde::Serialize;
use serde::de::DeserializeOwned;
use stockade_api::*;

use crate::transport::Body;
use crate::{Client, sandbox_path};

/// `path` within a project.
pub(crate) fn within(path: impl std::fmt::Display, at: &InProject) -> String {
    at.project.as_ref().map_or(path.to_string(), |project| format!("{path}?project={project}"))
}

fn approval_path(id: &str) -> String {
    format!("/approvals/{}", query::escape(id))
}

impl Client {
    pub async fn set_policy(&self, at: &InProject, name: &Name, policy: String) -> Result<NamedPolicy> {
        self.put(&within(format!("/policies/{name}"), at), &PolicyText { policy }).await
    }

    pub async fn get_policy(&self, at: &InProject, name: &Name) -> Result<NamedPolicy> {
        self.fetch(&within(format!("/policies/{name}"), at)).await
    }

    pub async fn list_policies(&self, at: &InProject) -> Result<Page<NamedPolicy>> {
        self.fetch(&within("/policies", at)).await
    }

    pub async fn delete_policy(&self, at: &InProject, name: &Name) -> Result<()> {
        self.remove(&within(format!("/policies/{name}"), at)).await
    }

    pub async fn apply_policy(&self, reference: &str, request: &PolicyRequest) -> Result<Sandbox> {
        self.put(&format!("{}/policy", sandbox_path(reference)), request).await
    }

    pub async fn suggest_policy(&self, reference: &str) -> Result<PolicyText> {
        self.fetch(&format!("{}/policy/suggestion", sandbox_path(reference))).await
    }

    pub async fn explain(&self, request: &ExplainRequest) -> Result<Explanation> {
        self.post("/explain", request).await?.json().await
    }

    pub async fn set_secret(&self, at: &InProject, name: &Name, request: &SetSecret) -> Result<Secret> {
        self.put(&within(format!("/secrets/{name}"), at), request).await
    }

    pub async fn list_secrets(&self, at: &InProject) -> Result<Page<Secret>> {
        self.fetch(&within("/secrets", at)).await
    }

    pub async fn delete_secret(&self, at: &InProject, name: &Name) -> Result<()> {
        self.remove(&within(format!("/secrets/{name}"), at)).await
    }

    pub async fn identity(&self, reference: &str, request: &IdentityRequest) -> Result<IdentityToken> {
        self.post(&format!("{}/identity", sandbox_path(reference)), request).await?.json().await
    }

    pub async fn list_approvals(&self) -> Result<Page<Approval>> {
        self.fetch("/approvals").await
    }

    pub async fn get_approval(&self, id: &str) -> Result<Approval> {
        self.fetch(&approval_path(id)).await
    }

    /// With no scope, the answer is no.
    pub async fn answer(&self, id: &str, scope: Option<Scope>) -> Result<()> {
        let path = format!("{}/{}", approval_path(id), if scope.is_some() { "approve" } else { "deny" });
        self.post(&path, &Approve { scope }).await?.discard().await
    }

    pub(crate) async fn put<T: DeserializeOwned>(&self, path: &str, request: &impl Serialize) -> Result<T> {
        self.0.send(Method::PUT, path, Body::json(request)?).await?.json().await
    }
}
