use axum::Json;
use axum::body::Body;
use axum::http::StatusCode;
use axum::response::Response;
use futures_util::stream::{BoxStream, StreamExt};
use serde::Deserialize;
use stockade_api::{BuildRequest, InProject, Page, Pruned, PullRequest, Template, TemplateEvent, TemplateSettings};
use utoipa::IntoParams;

use super::extract::{Authenticated, Object, Path, Query, upload};
use super::files::Binary;
use super::reply::{Reply, json_lines};

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Path)]
pub struct OfTemplate {
    /// With any `/` in it written as `%2F`.
    name: String,
}

fn lines(events: BoxStream<'static, TemplateEvent>) -> Response {
    json_lines(events.map(|event| [serde_json::to_vec(&event).unwrap_or_default(), vec![b'\n']].concat()))
}

/// List the project's templates
#[utoipa::path(
    get, path = "/templates", operation_id = "list_templates", params(InProject),
    responses((status = 200, description = "By name, and without `host`", body = Page<Template>)),
)]
pub async fn list(
    Authenticated(control, caller): Authenticated,
    Query(at): Query<InProject>,
) -> Reply<Json<Page<Template>>> {
    Ok(Json(control.list_templates(caller, at).await?))
}

/// Import a tar archive of a root filesystem or an OCI layout, or the output of `docker save`
#[utoipa::path(
    put, path = "/templates/{name}", operation_id = "import_template", params(OfTemplate, InProject),
    request_body(content = inline(Binary), content_type = "application/x-tar"),
    responses((status = 200, description = "It takes the place of any of that name", body = Template)),
)]
pub async fn import(
    Authenticated(control, caller): Authenticated,
    Path(OfTemplate { name }): Path<OfTemplate>,
    Query(at): Query<InProject>,
    body: Body,
) -> Reply<Json<Template>> {
    Ok(Json(control.import_template(caller, at, name, upload(body)).await?))
}

/// Change a template's start command, ready command or warm pool
#[utoipa::path(
    patch, path = "/templates/{name}", operation_id = "change_template", params(OfTemplate, InProject),
    request_body = TemplateSettings,
    responses((status = 200, description = "Sandboxes that exist keep what they had", body = Template)),
)]
pub async fn change(
    Authenticated(control, caller): Authenticated,
    Path(OfTemplate { name }): Path<OfTemplate>,
    Query(at): Query<InProject>,
    Object(settings): Object<TemplateSettings>,
) -> Reply<Json<Template>> {
    Ok(Json(control.change_template(caller, at, name, settings).await?))
}

/// Build a template from a Dockerfile
#[utoipa::path(
    post, path = "/images/build", operation_id = "build_image", params(InProject), request_body = BuildRequest,
    responses((
        status = 200, description = "One event a line. Leaving ends the build, and keeps its finished steps",
        body = TemplateEvent, content_type = "application/x-ndjson",
    )),
)]
pub async fn build(
    Authenticated(control, caller): Authenticated,
    Query(at): Query<InProject>,
    Object(request): Object<BuildRequest>,
) -> Reply<Response> {
    Ok(lines(control.build_template(caller, at, request).await?))
}

/// Remove a template
#[utoipa::path(
    delete, path = "/templates/{name}", operation_id = "delete_template", params(OfTemplate, InProject),
    responses((status = 204, description = "Sandboxes that were made from it keep its files")),
)]
pub async fn delete(
    Authenticated(control, caller): Authenticated,
    Path(OfTemplate { name }): Path<OfTemplate>,
    Query(at): Query<InProject>,
) -> Reply<StatusCode> {
    control.delete_template(caller, at, name).await?;
    Ok(StatusCode::NO_CONTENT)
}

/// Pull an image from its registry
#[utoipa::path(
    post, path = "/images/pull", operation_id = "pull_image", params(InProject), request_body = PullRequest,
    responses((status = 200, description = "One event a line", body = TemplateEvent, content_type = "application/x-ndjson")),
)]
pub async fn pull(
    Authenticated(control, caller): Authenticated,
    Query(at): Query<InProject>,
    Object(request): Object<PullRequest>,
) -> Reply<Response> {
    Ok(lines(control.pull_template(caller, at, request)?))
}

/// Remove the cached images that no sandbox has and the cache of builds, and free what nothing needs
#[utoipa::path(
    post, path = "/images/prune", operation_id = "prune_images", params(InProject),
    responses((status = 200, description = "What went", body = Pruned)),
)]
pub async fn prune(Authenticated(control, caller): Authenticated, Query(at): Query<InProject>) -> Reply<Json<Pruned>> {
    Ok(Json(control.prune_templates(caller, at).await?))
}
