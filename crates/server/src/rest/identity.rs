use axum::Json;
use axum::extract::State;
use serde_json::{Value, json};
use stockade_api::{IdentityRequest, IdentityToken};

use super::Door;
use super::extract::{Authenticated, Object, Path};
use super::reply::Reply;
use super::sandboxes::InSandbox;

pub const DISCOVERY: &str = "/.well-known/openid-configuration";
pub const KEYS: &str = "/.well-known/jwks.json";

/// Get a short-lived token that names a sandbox, its project, task and template
#[utoipa::path(
    post, path = "/sandboxes/{id}/identity", operation_id = "identity_token", params(InSandbox), request_body = IdentityRequest,
    responses((status = 200, description = "Verify it through /.well-known/openid-configuration", body = IdentityToken)),
)]
pub async fn token(
    Authenticated(control, caller): Authenticated,
    Path(InSandbox { id }): Path<InSandbox>,
    Object(request): Object<IdentityRequest>,
) -> Reply<Json<IdentityToken>> {
    Ok(Json(control.identity(caller, id, request).await?))
}

pub async fn discovery(State(door): State<Door>) -> Reply<Json<Value>> {
    let issuer = door.control.issuer()?;
    Ok(Json(json!({
        "issuer": issuer,
        "jwks_uri": format!("{issuer}{KEYS}"),
        "response_types_supported": ["id_token"],
        "subject_types_supported": ["public"],
        "id_token_signing_alg_values_supported": ["RS256"],
        "claims_supported": ["iss", "sub", "aud", "iat", "nbf", "exp", "jti", "project", "sandbox", "task", "template", "tier"],
    })))
}

pub async fn keys(State(door): State<Door>) -> Reply<Json<Value>> {
    Ok(Json(door.control.identity_keys().await?))
}
