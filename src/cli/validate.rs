//! `towline validate`.

use super::{
    Exit,
    flags::{Global, NoCluster, Source},
    output::print,
    sanitize::sanitize,
};
use crate::{
    config,
    model::names::counted,
    preview::{Inspection, conflicts, inspect},
    render::SourceId,
};

/// Check the config and the documents, and render them; needs no cluster
#[derive(clap::Args)]
#[command(after_help = "Examples:
  towline validate --dir .
  towline validate --config prod.yaml --dir .")]
pub(super) struct Validate {
    #[command(flatten)]
    source: Source,
    #[command(flatten)]
    no_cluster: NoCluster,
}

type Inspections = Vec<(String, Result<Inspection, String>)>;

pub(super) async fn inspect_all(source: &Source, no_cluster: &NoCluster, global: &Global) -> Result<Inspections, Exit> {
    let (config, work_dir, mut all) = (config::load(&source.sources(global)?)?, global.work_dir()?, Vec::new());
    for (name, repo) in &config.repos {
        if no_cluster.assumed().is_offline && SourceId::Repository(repo.location.clone()).needs_network() {
            return Err(Exit::Usage(format!("--offline cannot fetch {}; give --dir", repo.location)));
        }
        let inspection = inspect(&config, repo, no_cluster.assumed(), &work_dir).await;
        for warning in inspection.iter().flat_map(|found| &found.warnings) {
            tracing::warn!("{warning}{}", which(name, config.repos.len()));
        }
        all.push((name.clone(), inspection));
    }
    add_conflicts(&mut all);
    Ok(all)
}

fn add_conflicts(all: &mut Inspections) {
    let inspected: Vec<_> =
        all.iter().filter_map(|(name, found)| Some((name.as_str(), found.as_ref().ok()?))).collect();
    for (repo_config, diagnostic) in conflicts(&inspected) {
        if let Some((_, Ok(inspection))) = all.iter_mut().find(|(name, _)| *name == repo_config) {
            inspection.diagnostics.push(diagnostic);
        }
    }
}

/// Ends a line with its RepoConfig's name, if there are several.
fn which(name: &str, repo_configs: usize) -> String {
    if repo_configs > 1 { format!(" (RepoConfig {name})") } else { String::new() }
}

pub(super) fn problems(all: &Inspections) -> Vec<String> {
    let of = |(name, inspection): &(String, Result<Inspection, String>)| {
        let lines = inspection.as_ref().map_or_else(
            |error| vec![error.clone()],
            |found| found.diagnostics.iter().map(ToString::to_string).collect(),
        );
        let which = which(name, all.len());
        lines.into_iter().map(move |line| sanitize(&format!("{line}{which}")))
    };
    all.iter().flat_map(of).collect()
}

impl Validate {
    pub async fn run(self, global: &Global) -> Result<(), Exit> {
        let all = inspect_all(&self.source, &self.no_cluster, global).await?;
        if let problems @ [_, ..] = &problems(&all)[..] {
            print(&format!("{}\n{}.\n", problems.join("\n"), counted(problems.len(), "fault")))?;
            return Err(Exit::Reported);
        }
        let found = || all.iter().flat_map(|(_, inspection)| inspection);
        let objects = found()
            .flat_map(|found| &found.render_results)
            .flat_map(|(.., render_result)| render_result.wanted.objects.iter());
        let (documents, objects) =
            (found().map(|found| found.documents).sum(), objects.filter(|o| !o.kind.is_placeholder()).count());
        print(&format!(
            "No faults in {}, which yield {}.\n",
            counted(documents, "document"),
            counted(objects, "object")
        ))
    }
}
