//! Reading and rendering a RepoConfig with no cluster.

use std::{path::Path, sync::Arc};

use super::warnings;
use crate::{
    config::{Config, RepoConfig},
    document::no_documents,
    kinds::RenderResult,
    model::{ClusterName, Diagnostic, DocumentId},
    reconcile::{Choice, FinishedRender, RenderedCommit, render_commit},
    render::Assumed,
};

#[derive(Default)]
pub(crate) struct Inspection {
    pub documents: usize,
    pub render_results: Vec<(DocumentId, ClusterName, Arc<RenderResult>)>,
    /// Those of the documents that are left out, which the chosen ones may conflict with.
    pub other_results: Vec<(DocumentId, ClusterName, Arc<RenderResult>)>,
    pub diagnostics: Vec<Diagnostic>,
    /// The faults among those that change no object.
    pub setting_errors: Vec<Diagnostic>,
    /// What is no fault, but is unlikely to be meant.
    pub warnings: Vec<String>,
}

/// `Err` if the repository itself cannot be had, or has too many documents.
pub(crate) async fn render(
    config: &Config,
    repo: &Arc<RepoConfig>,
    assumed: Assumed,
    work_dir: &Path,
) -> Result<RenderedCommit, String> {
    let clusters = config.clusters.iter().map(|(name, cluster)| (name.clone(), cluster.labels.clone())).collect();
    render_commit(repo, clusters, assumed, work_dir).await
}

pub(crate) fn inspect(config: &Config, repo: &RepoConfig, mut commit: RenderedCommit, choice: &Choice) -> Inspection {
    commit.narrow(choice);
    let RenderedCommit { document_count, unselected, diagnostics, setting_errors, warnings, documents, .. } = commit;
    let (documents, others): (Vec<_>, Vec<_>) =
        documents.into_iter().partition(|(document, _)| choice.has(&document.id.record(&repo.name)));
    let mut inspection = Inspection { documents: document_count, diagnostics, ..Inspection::default() };
    inspection.warnings.extend(warnings.iter().map(ToString::to_string));
    for (document, renders) in others {
        for render in renders.into_iter().filter(|render| render.destination.labels.is_some()) {
            inspection.other_results.extend(render.result.map(|it| (document.id.clone(), render.destination.name, it)));
        }
    }
    if document_count == 0 && inspection.diagnostics.is_empty() && !choice.is_partial() {
        inspection.warnings.push(no_documents(unselected));
    }
    for (document, _) in &documents {
        inspection.warnings.extend(warnings::matches_no_cluster(config, repo, document).map(|it| it.to_string()));
        inspection.warnings.extend(warnings::empty_stages(config, repo, document).iter().map(ToString::to_string));
    }
    for (document, renders) in documents {
        for FinishedRender { destination, source, result } in renders {
            let render_result = match result {
                Ok(render_result) => render_result,
                Err(diagnostics) => {
                    inspection.diagnostics.extend(diagnostics);
                    continue;
                }
            };
            inspection.warnings.extend(render_result.inputs().warnings().iter().cloned());
            inspection.warnings.extend(warnings::left_out(&render_result).map(|it| it.to_string()));
            let warning = warnings::yields_no_object(&render_result, &destination, source.as_ref());
            inspection.warnings.extend(warning.map(|it| it.to_string()));
            // With no labels, the document was only checked: it goes to none of the configured clusters.
            if destination.labels.is_some() {
                inspection.render_results.push((document.id.clone(), destination.name, render_result));
            }
        }
    }
    inspection.diagnostics.extend(setting_errors.iter().cloned());
    inspection.setting_errors = setting_errors;
    inspection.diagnostics.sort();
    inspection.diagnostics.dedup();
    inspection
}
