//! The templates that ship as Dockerfiles. They are built in the `default` project, from which every other takes them.

use stockade_api::{BUILT_IN_TEMPLATES, BuildRequest, Error, Result};
use stockade_store::TemplateRecord;

use super::Listener;
use super::build::Build;
use crate::{Caller, Control};

/// In the order of [`BUILT_IN_TEMPLATES`].
const DOCKERFILES: [&str; BUILT_IN_TEMPLATES.len()] = [
    include_str!("../../../../templates/base.Dockerfile"),
    include_str!("../../../../templates/code-interpreter-v1.Dockerfile"),
    include_str!("../../../../templates/browser.Dockerfile"),
];
/// Which hosts the base image's apt uses is not known, and nothing of any user's is in these sandboxes.
const POLICY: &str = "[[network]]\nhost = '*'\nmethods = ['GET', 'HEAD']";

impl Control {
    pub(super) async fn built_in(&self, name: String, listener: Listener) -> Result<TemplateRecord> {
        let caller = Caller::builder();
        self.pulling.take(&caller.project.clone(), &name.clone(), self.build_in_turn(caller, name, listener)).await
    }

    async fn build_in_turn(&self, caller: Caller, name: String, listener: Listener) -> Result<TemplateRecord> {
        if let Some(found) = self.claim(&caller, &name).await? {
            return Ok(found);
        }
        let dockerfile = BUILT_IN_TEMPLATES.iter().zip(DOCKERFILES).find(|(known, _)| **known == name).map(|it| it.1);
        let request = BuildRequest {
            name: name.clone(),
            dockerfile: dockerfile.unwrap_or_default().into(),
            policy: Some(POLICY.into()),
            // The host's own mirror may have a private address.
            allow: self.worker.package_sources("apt").await.iter().map(|_| "@apt".into()).collect(),
            ..BuildRequest::default()
        };
        let built = async { Build::prepare(self, caller, request).await?.carry_out(listener).await };
        built.await.map_err(|error| Error {
            message: format!("cannot build the built-in template `{name}`: {}", error.message),
            hint: format!(
                "{}; or import a template of that name. `stockade run` on a terminal shows the build",
                error.hint
            ),
            ..error
        })
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn each_dockerfile_plans() {
        for text in super::DOCKERFILES {
            let stages = stockade_dockerfile::plan(text, &Default::default(), None).unwrap();
            assert!(!stages[0].uses_context() && !stages[0].steps(Default::default()).unwrap().0.is_empty());
        }
    }
}
