//! The routes that need no key.

use axum::Json;
use serde_json::{Value, json};
use stockade_api::{ErrorBody, PREFIX};
use utoipa::OpenApi;

use super::{
    approvals, audit, budgets, exec, files, identity, keys, policies, ports, processes, reviews, sandboxes, secrets,
    snapshots, templates, usage, volumes, workspaces,
};

#[derive(OpenApi)]
#[openapi(
    info(title = "Stockade", description = "Self-hosted sandboxes for AI agents."),
    paths(
        sandboxes::create,
        sandboxes::list,
        sandboxes::get,
        sandboxes::delete,
        sandboxes::pause,
        sandboxes::resume,
        sandboxes::stop,
        snapshots::fork,
        snapshots::create,
        snapshots::restore,
        snapshots::export,
        reviews::create,
        reviews::get,
        reviews::patch,
        reviews::promote,
        reviews::promoted,
        snapshots::import,
        sandboxes::prune,
        sandboxes::events,
        snapshots::list,
        snapshots::delete,
        volumes::create,
        volumes::list,
        volumes::delete,
        exec::exec,
        exec::exec_stream,
        exec::run,
        exec::run_stream,
        processes::list,
        processes::get,
        processes::output,
        processes::stream,
        processes::write_stdin,
        processes::signal,
        processes::resize,
        files::read,
        files::write,
        files::remove,
        files::edit,
        files::stat,
        files::list,
        files::search,
        files::make_folder,
        files::rename,
        files::watch,
        files::pack,
        files::unpack,
        ports::url,
        ports::tcp,
        ports::address,
        policies::apply,
        policies::suggest,
        policies::explain,
        policies::set,
        policies::get,
        policies::list,
        policies::delete,
        secrets::set,
        secrets::list,
        secrets::delete,
        approvals::list,
        approvals::get,
        approvals::approve,
        approvals::deny,
        approvals::signed,
        identity::token,
        templates::list,
        templates::import,
        templates::change,
        templates::build,
        templates::delete,
        templates::pull,
        templates::prune,
        workspaces::add_workspace,
        keys::create,
        keys::list,
        keys::delete,
        keys::rotate,
        keys::rotate_own,
        snapshots::back_up,
        keys::dashboard,
        audit::query,
        audit::export,
        audit::key,
        audit::rotate,
        audit::sandbox_receipt,
        audit::task_receipt,
        usage::get,
        usage::list,
        usage::cost,
        usage::finish,
        budgets::list,
        budgets::set,
        budgets::delete,
    ),
    components(schemas(ErrorBody, stockade_api::BudgetScope))
)]
struct Api;

pub async fn health() -> Json<Value> {
    Json(json!({ "status": "ok", "version": env!("CARGO_PKG_VERSION") }))
}

/// The generated document, with what all routes share: their prefix, the key, and the form of an error.
pub async fn document() -> Json<Value> {
    let mut api = Api::openapi();
    api.paths.paths = api.paths.paths.into_iter().map(|(path, item)| (format!("{PREFIX}{path}"), item)).collect();
    let mut document = json!(api);
    let content = json!({ "application/json": { "schema": { "$ref": "#/components/schemas/ErrorBody" } } });
    let schemas = document["components"]["schemas"].clone();
    let paths = document["paths"].as_object_mut().into_iter().flat_map(|paths| paths.values_mut());
    for operation in paths.filter_map(Value::as_object_mut).flat_map(|item| item.values_mut()) {
        operation["responses"]["default"] = json!({ "description": "An error", "content": content });
        // No body stands for `{}`.
        let body = operation.pointer("/requestBody/content/application~1json/schema/$ref").and_then(Value::as_str);
        if body.and_then(|path| path.rsplit('/').next()).is_some_and(|name| schemas[name].get("required").is_none()) {
            operation["requestBody"]["required"] = false.into();
        }
    }
    document["components"]["securitySchemes"] = json!({ "key": { "type": "http", "scheme": "bearer" } });
    document["security"] = json!([{ "key": [] }]);
    Json(document)
}

/// For a model that has `curl` and nothing else.
pub async fn guide() -> &'static str {
    include_str!("llms.txt")
}
