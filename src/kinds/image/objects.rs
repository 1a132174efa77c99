//! An Image wants no object on a cluster, only its controller.

use std::sync::Arc;

use serde_json::json;

use crate::{
    document::Image,
    model::{Diagnostic, Object},
    render::{Purpose, RenderContext},
};

/// The placeholder names the commit, so each commit is a new version.
pub(crate) fn placeholder(context: &RenderContext, spec: &Image) -> Result<Arc<Object>, Vec<Diagnostic>> {
    let document = context.document;
    let config = &context.env.config;
    if !config.spec.allow_image_builds {
        let message = format!(
            "an Image needs `allowImageBuilds: true` in the RepoConfig {}, given with --config; that trusts the \
             repository with every credential of the process, since a build runs its code",
            config.name
        );
        return Err(vec![document.item.diagnostic(&["kind".into()], message)]);
    }
    if context.env.purpose == Purpose::Inspect
        && let Some(warning) = spec.warning()
    {
        tracing::warn!("{}", document.diagnostic("builder", warning));
    }
    let mut value = crate::kinds::objects::placeholder(document)?.value();
    value["spec"]["sourceCommit"] = json!(context.whole_commit());
    crate::kinds::objects::object(document, &value)
}
