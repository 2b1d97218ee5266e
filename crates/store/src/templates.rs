//! The names that projects give to images.

use stockade_api::{Error, Name, Result, Template};

use crate::rows::{count, json, parsed, signed, time};
use crate::sql::{Row, all, changed, execute, first, params};
use crate::{Store, now};

#[derive(Clone, Debug)]
pub struct TemplateRecord {
    pub project: Name,
    /// The id under which a worker has its files.
    pub content: String,
    pub template: Template,
    /// A JSON list, which the store does not read.
    pub signatures: String,
}

fn read(row: &Row) -> Result<TemplateRecord> {
    let template = Template {
        name: row.get("name")?,
        digest: row.get("digest")?,
        origin: parsed(row, "origin")?,
        image: row.get("image")?,
        size_bytes: count(row, "size_bytes")?,
        settings: json(row, "settings")?,
        created_at: time(row, "created_at")?,
        used_at: time(row, "used_at")?,
    };
    Ok(TemplateRecord {
        project: parsed(row, "project")?,
        content: row.get("content")?,
        template,
        signatures: row.get("signatures")?,
    })
}

impl Store {
    /// Also makes the project.
    pub async fn set_template(&self, record: TemplateRecord) -> Result<()> {
        let sql =
            "INSERT INTO templates (project, name, content, digest, origin, image, size_bytes, created_at, used_at,
                   settings, signatures) VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11)
                   ON CONFLICT (project, name) DO UPDATE SET content = $3, digest = $4, origin = $5, image = $6,
                   size_bytes = $7, created_at = $8, used_at = $9, settings = $10, signatures = $11";
        let settings = serde_json::to_string(&record.template.settings).map_err(Error::internal)?;
        self.write(move |transaction| {
            let TemplateRecord { project, content, template: it, signatures } = &record;
            let (size, created, used) =
                (signed(it.size_bytes), it.created_at.as_millisecond(), it.used_at.as_millisecond());
            crate::keys::make_project(transaction, project)?;
            let (project, origin) = (project.as_str(), it.origin.as_str());
            let values = params![
                project, it.name, content, it.digest, origin, it.image, size, created, used, settings, signatures
            ];
            execute(transaction, sql, values)
        })
        .await
    }

    /// Unless the name has come to stand for another image.
    pub async fn set_signatures(&self, record: TemplateRecord) -> Result<()> {
        let sql = "UPDATE templates SET signatures = $1 WHERE project = $2 AND name = $3 AND digest = $4";
        self.write(move |transaction| {
            let values = [&record.signatures, record.project.as_str(), &record.template.name, &record.template.digest];
            execute(transaction, sql, values)
        })
        .await
    }

    /// Finds it, and notes that it has been used.
    pub async fn use_template(&self, project: Name, name: String) -> Result<Option<TemplateRecord>> {
        let sql = "UPDATE templates SET used_at = $1 WHERE project = $2 AND name = $3 RETURNING *";
        self.write(move |transaction| first(transaction, sql, params![now(), project.as_str(), name], read)).await
    }

    /// Of one project or of all, the least recently used first.
    pub async fn templates(&self, project: Option<Name>) -> Result<Vec<TemplateRecord>> {
        let sql = "SELECT * FROM templates WHERE project = COALESCE($1, project) ORDER BY used_at, name";
        self.read(move |transaction| all(transaction, sql, [project.as_ref().map(Name::as_str)], read)).await
    }

    /// Returns whether there was one.
    pub async fn delete_template(&self, project: Name, name: String) -> Result<bool> {
        let sql = "DELETE FROM templates WHERE project = $1 AND name = $2";
        self.write(move |transaction| Ok(changed(transaction, sql, [project.as_str(), &name])? > 0)).await
    }
}
