use axum::Json;
use axum::http::StatusCode;
use serde::Deserialize;
use stockade_api::{
    ExplainRequest, Explanation, InProject, Name, NamedPolicy, Page, PolicyRequest, PolicyText, Sandbox,
};
use utoipa::IntoParams;

use super::extract::{Authenticated, Object, Path, Query};
use super::reply::Reply;
use super::sandboxes::InSandbox;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub struct Named {
    /// Unique in the project.
    #[param(value_type = String)]
    pub name: Name,
}

/// Store a policy, and apply it to the sandboxes that follow it (administrator only)
#[utoipa::path(
    put, path = "/policies/{name}", operation_id = "set_policy", params(Named, InProject), request_body = PolicyText,
    responses((status = 200, description = "It is in force", body = NamedPolicy)),
)]
pub async fn set(
    Authenticated(control, caller): Authenticated,
    Path(Named { name }): Path<Named>,
    Query(at): Query<InProject>,
    Object(text): Object<PolicyText>,
) -> Reply<Json<NamedPolicy>> {
    Ok(Json(control.set_policy(caller, at, name, text).await?))
}

/// Get a stored policy
#[utoipa::path(
    get, path = "/policies/{name}", operation_id = "get_policy", params(Named, InProject),
    responses((status = 200, description = "The policy", body = NamedPolicy)),
)]
pub async fn get(
    Authenticated(control, caller): Authenticated,
    Path(Named { name }): Path<Named>,
    Query(at): Query<InProject>,
) -> Reply<Json<NamedPolicy>> {
    Ok(Json(control.get_policy(caller, at, name).await?))
}

/// List the project's stored policies
#[utoipa::path(
    get, path = "/policies", operation_id = "list_policies", params(InProject),
    responses((status = 200, description = "By name", body = Page<NamedPolicy>)),
)]
pub async fn list(
    Authenticated(control, caller): Authenticated,
    Query(at): Query<InProject>,
) -> Reply<Json<Page<NamedPolicy>>> {
    Ok(Json(control.list_policies(caller, at).await?))
}

/// Remove a stored policy (administrator only)
#[utoipa::path(
    delete, path = "/policies/{name}", operation_id = "delete_policy", params(Named, InProject),
    responses((status = 204, description = "Sandboxes that follow it keep its last rules")),
)]
pub async fn delete(
    Authenticated(control, caller): Authenticated,
    Path(Named { name }): Path<Named>,
    Query(at): Query<InProject>,
) -> Reply<StatusCode> {
    control.delete_policy(caller, at, name).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Say which rule decides a request, a connection or a command
#[utoipa::path(
    post, path = "/explain", operation_id = "explain", request_body = ExplainRequest,
    responses((status = 200, description = "Nothing was resolved or sent", body = Explanation)),
)]
pub async fn explain(
    Authenticated(control, caller): Authenticated,
    Object(request): Object<ExplainRequest>,
) -> Reply<Json<Explanation>> {
    Ok(Json(control.explain(caller, request).await?))
}

/// Replace a sandbox's policy, and cut the connections that it no longer allows
#[utoipa::path(
    put, path = "/sandboxes/{id}/policy", operation_id = "apply_policy", params(InSandbox), request_body = PolicyRequest,
    responses((status = 200, description = "It is in force", body = Sandbox)),
)]
pub async fn apply(
    Authenticated(control, caller): Authenticated,
    Path(InSandbox { id }): Path<InSandbox>,
    Object(request): Object<PolicyRequest>,
) -> Reply<Json<Sandbox>> {
    Ok(Json(control.apply_policy(caller, id, request).await?))
}

/// Write the tightest network rules for what a sandbox has done
#[utoipa::path(
    get, path = "/sandboxes/{id}/policy/suggestion", operation_id = "suggest_policy", params(InSandbox),
    responses((status = 200, description = "What it was refused is in comments", body = PolicyText)),
)]
pub async fn suggest(
    Authenticated(control, caller): Authenticated,
    Path(InSandbox { id }): Path<InSandbox>,
) -> Reply<Json<PolicyText>> {
    Ok(Json(control.suggest(caller, id).await?))
}
