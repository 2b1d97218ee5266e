use axum::Json;
use axum::http::StatusCode;
use serde::Deserialize;
use stockade_api::{Budget, BudgetLimits, BudgetScope, InProject, Page};
use utoipa::IntoParams;

use super::extract::{Authenticated, Object, Path, Query};
use super::reply::Reply;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub struct OfBudget {
    scope: BudgetScope,
    /// The sandbox's, the task's or the project's.
    name: String,
}

/// List budgets, with what is used of each
#[utoipa::path(
    get, path = "/budgets", operation_id = "list_budgets", params(InProject),
    responses((status = 200, description = "The administrator sees every project's", body = Page<Budget>)),
)]
pub async fn list(
    Authenticated(control, caller): Authenticated,
    Query(at): Query<InProject>,
) -> Reply<Json<Page<Budget>>> {
    Ok(Json(control.list_budgets(caller, at).await?))
}

/// Set a budget. What has been used so far counts
#[utoipa::path(
    put, path = "/budgets/{scope}/{name}", operation_id = "set_budget", params(OfBudget, InProject), request_body = BudgetLimits,
    responses((status = 200, description = "It is in force", body = Budget)),
)]
pub async fn set(
    Authenticated(control, caller): Authenticated,
    Path(OfBudget { scope, name }): Path<OfBudget>,
    Query(at): Query<InProject>,
    Object(limits): Object<BudgetLimits>,
) -> Reply<Json<Budget>> {
    Ok(Json(control.set_budget(caller, at, scope, name, limits).await?))
}

/// Remove a budget
#[utoipa::path(
    delete, path = "/budgets/{scope}/{name}", operation_id = "delete_budget", params(OfBudget, InProject),
    responses((status = 204, description = "Removed")),
)]
pub async fn delete(
    Authenticated(control, caller): Authenticated,
    Path(OfBudget { scope, name }): Path<OfBudget>,
    Query(at): Query<InProject>,
) -> Reply<StatusCode> {
    control.delete_budget(caller, at, scope, name).await?;
    Ok(StatusCode::NO_CONTENT)
}
