//! The audit log, receipts, usage, cost and budgets.

use hyper::Method;
use stockade_api::*;

use crate::policies::within;
use crate::transport::Body;
use crate::{Client, Lines, Reply, sandbox_path};

fn budget_path(at: &InProject, scope: BudgetScope, name: &str) -> String {
    within(format!("/budgets/{scope}/{}", query::escape(name)), at)
}

impl Client {
    pub async fn audit(&self, asked: &AuditQuery) -> Result<Lines<AuditRecord>> {
        self.0.send(Method::GET, &format!("/audit?{}", query::encode(asked)?), Body::empty()).await.map(Lines::new)
    }

    pub async fn export_audit(&self) -> Result<Reply> {
        self.0.send(Method::GET, "/audit/export", Body::empty()).await
    }

    pub async fn audit_key(&self) -> Result<AuditKey> {
        self.fetch("/audit/key").await
    }

    pub async fn rotate_audit(&self) -> Result<()> {
        self.post("/audit/rotate", &()).await?.discard().await
    }

    pub async fn sandbox_receipt(&self, reference: &str) -> Result<Receipt> {
        self.fetch(&format!("{}/receipt", sandbox_path(reference))).await
    }

    pub async fn task_receipt(&self, at: &InProject, task: &Name) -> Result<Receipt> {
        self.fetch(&within(format!("/tasks/{task}/receipt"), at)).await
    }

    pub async fn finish_task(&self, at: &InProject, task: &Name, request: &FinishTask) -> Result<FinishedTask> {
        self.post(&within(format!("/tasks/{task}/finish"), at), request).await?.json().await
    }

    pub async fn usage(&self, reference: &str, asked: UsageQuery) -> Result<SandboxUsage> {
        self.fetch(&format!("{}/usage?{}", sandbox_path(reference), query::encode(&asked)?)).await
    }

    pub async fn list_usage(&self, asked: UsageQuery) -> Result<Page<SandboxUsage>> {
        self.fetch(&format!("/usage?{}", query::encode(&asked)?)).await
    }

    pub async fn cost(&self, asked: &CostQuery) -> Result<CostReport> {
        self.fetch(&format!("/cost?{}", query::encode(asked)?)).await
    }

    pub async fn set_budget(
        &self,
        at: &InProject,
        scope: BudgetScope,
        name: &str,
        limits: &BudgetLimits,
    ) -> Result<Budget> {
        self.put(&budget_path(at, scope, name), limits).await
    }

    pub async fn list_budgets(&self, at: &InProject) -> Result<Page<Budget>> {
        self.fetch(&within("/budgets", at)).await
    }

    pub async fn delete_budget(&self, at: &InProject, scope: BudgetScope, name: &str) -> Result<()> {
        self.remove(&budget_path(at, scope, name)).await
    }

    pub async fn dashboard_link(&self) -> Result<DashboardLink> {
        self.post("/dashboard", &()).await?.json().await
    }
}
