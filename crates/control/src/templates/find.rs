//! Finds what a template's name stands for, making it if this is its first use, and checks it against a policy.

use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use stockade_api::{BUILT_IN_TEMPLATES, Code, Error, HOST_TEMPLATE, Origin, Result, names_an_image, nearest};
use stockade_policy::Grant;
use stockade_store::{ImageInUse, TemplateRecord};
use stockade_worker::{Digest, Signature};

use super::{Listener, Naming, content};
use crate::operation::Operation;
use crate::{Caller, Control};

impl Control {
    /// Nothing for `host`. The image stays, even if its name goes, until the claims are told of the end of its use.
    pub(crate) async fn permitted_template(
        &self,
        caller: &Caller,
        grant: &Grant,
        name: &str,
        listener: &Listener,
    ) -> Result<Option<ImageInUse>> {
        grant.template(name)?;
        if name == HOST_TEMPLATE {
            caller.require_host()?;
            return grant
                .template_digest(name, None)
                .and_then(|()| grant.template_signature(name, |_| false))
                .map(|()| None);
        }
        let found = self.find_template(caller, name, listener).await?;
        grant.template_digest(name, Some(&found.template.digest))?;
        self.claims.begin_use(&found.content);
        self.require_signature(grant, &found).await.inspect_err(|_| self.claims.end_use(&found.content))?;
        Ok(Some(ImageInUse {
            content: found.content,
            digest: found.template.digest,
            settings: found.template.settings,
        }))
    }

    /// Boxed, since a built-in template is built from other templates.
    pub(super) fn find_template<'a>(
        &'a self,
        caller: &'a Caller,
        name: &'a str,
        listener: &'a Listener,
    ) -> BoxFuture<'a, Result<TemplateRecord>> {
        async move {
            if let Some(found) = self.claim(caller, name).await? {
                return Ok(found);
            }
            let (asker, name, listener) = (caller.clone(), name.to_owned(), listener.as_onlooker());
            if BUILT_IN_TEMPLATES.contains(&name.as_str()) {
                Grant { ceilings: caller.ceiling()?.into_iter().collect(), ..Grant::default() }.template(&name)?;
                self.to_the_end(async move |control| control.built_in(name, listener).await).await
            } else if names_an_image(&name) {
                caller.require_pull(&name)?;
                self.to_the_end(async move |control| control.pull(&asker, None, name, &listener).await).await
            } else {
                Err(self.unknown_template(caller, &name).await)
            }
        }
        .boxed()
    }

    pub(super) async fn claim(&self, caller: &Caller, name: &str) -> Result<Option<TemplateRecord>> {
        let found = self.store.use_template(caller.project.clone(), name.into()).await?;
        Ok(found.inspect(|found| self.claims.add(&found.content)))
    }

    /// With no `name`, into the cache. A second pull of an image waits for the first, and then finds its work done.
    pub(super) async fn pull(
        &self,
        caller: &Caller,
        name: Option<String>,
        image: String,
        listener: &Listener,
    ) -> Result<TemplateRecord> {
        self.pulling.take(&caller.project, &image.clone(), self.pull_in_turn(caller, name, image, listener)).await
    }

    async fn pull_in_turn(
        &self,
        caller: &Caller,
        name: Option<String>,
        image: String,
        listener: &Listener,
    ) -> Result<TemplateRecord> {
        if name.is_none()
            && let Some(found) = self.claim(caller, &image).await?
        {
            return Ok(found);
        }
        let known =
            self.store.templates(Some(caller.project.clone())).await?.iter().map(content).collect::<Result<_>>()?;
        let operation = self.begin(Operation::new(caller, "pull_template", format!("{image:.255}"))?).await?;
        let stored = self.worker.images().pull(caller.project.clone(), image.clone(), known, listener.progress()).await;
        let naming =
            name.map_or_else(|| Naming::new(image.clone(), Origin::Cached), |it| Naming::new(it, Origin::Pulled));
        let named = self.name_image(caller, Naming { image: Some(image.clone()), ..naming }, stored).await;
        self.conclude(operation, named).await
    }

    /// The registry is asked only while no signature that is stored will do.
    async fn require_signature(&self, grant: &Grant, found: &TemplateRecord) -> Result<()> {
        let digest: Digest = found.template.digest.parse().map_err(Error::internal)?;
        let check = |signatures: &[Signature]| {
            grant.template_signature(&found.template.name, |key| signatures.iter().any(|it| it.is_of(&digest, key)))
        };
        let stored: Vec<Signature> = serde_json::from_str(&found.signatures).map_err(Error::internal)?;
        let (verdict, image) = (check(&stored), found.template.image.as_ref());
        let Some(image) = image.filter(|_| verdict.is_err()) else { return verdict };
        let fetched = self.worker.images().signatures(image, &digest).await?;
        check(&fetched)?;
        let signatures = serde_json::to_string(&fetched).map_err(Error::internal)?;
        self.store.set_signatures(TemplateRecord { signatures, ..found.clone() }).await
    }

    pub(super) async fn unknown_template(&self, caller: &Caller, name: &str) -> Error {
        let records = self.store.templates(Some(caller.project.clone())).await.unwrap_or_default();
        let known = records.iter().map(|it| it.template.name.as_str()).chain([HOST_TEMPLATE]).chain(BUILT_IN_TEMPLATES);
        let hint = format!(
            "try `{}`; `stockade template ls` shows the others, and a name with a tag, such as `{name:.40}:latest`, is pulled",
            nearest(name, known.filter(|known| *known != name)).unwrap_or_default()
        );
        Error::new(Code::UnknownTemplate, format!("there is no template `{name:.200}`"), hint)
    }
}
