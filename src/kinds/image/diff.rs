//! Whether an Image would be built.

use super::build::Build;
use crate::{
    kinds::behavior::{DiffContext, Differences, wrong_kind},
    model::{Action, Difference},
};

pub(super) async fn diff(context: &DiffContext<'_>) -> Differences {
    let document = &context.render_result.document;
    let build = Build::of(context.render_result).ok_or_else(|| wrong_kind(document).to_string())?;
    let digest = build.digest().await.map_err(|why| document.diagnostic("image", why).to_string())?;
    if digest.is_some() {
        return Ok(Vec::new());
    }
    let note = format!("{} is built and pushed", build.reference());
    Ok(vec![Difference::new(document.id.placeholder(), Action::Create, Some(note))])
}
