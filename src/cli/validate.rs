//! `towline validate`.

use super::{
    Exit,
    flags::{Global, NoCluster, Source},
    only::Only,
    output::print,
    sanitize::sanitize,
};
use crate::{
    config,
    model::names::counted,
    preview::{Inspection, conflicts, inspect, render},
    reconcile::Outline,
    render::SourceId,
};

/// Check the config and the documents, and render them; needs no cluster
#[derive(clap::Args)]
#[command(after_help = "Examples:
  towline validate --dir .
  towline validate --config prod.yaml --dir .")]
pub(super) struct Validate {
    #[command(flatten)]
    only: Only,
    #[command(flatten)]
    source: Source,
    #[command(flatten)]
    no_cluster: NoCluster,
}

type Inspections = Vec<(String, Result<Inspection, String>)>;

pub(super) async fn inspect_all(
    source: &Source,
    only: &Only,
    no_cluster: &NoCluster,
    global: &Global,
) -> Result<Inspections, Exit> {
    let config = config::load(&source.sources(global)?)?;
    let work_dir = global.work_dir()?;
    let mut all = Vec::new();
    let mut commits = Vec::new();
    let mut outline = Outline::default();
    for (name, repo) in &config.repos {
        if no_cluster.assumed().is_offline && SourceId::Repository(repo.location.clone()).needs_network() {
            return Err(Exit::Usage(format!("--offline cannot fetch {}; give --dir", repo.location)));
        }
        let commit = render(&config, repo, no_cluster.assumed(), &work_dir).await;
        match &commit {
            Ok(commit) => outline.add(commit.outline.clone()),
            Err(error) => outline.gaps.push(format!("{error}{}", which(name, config.repos.len()))),
        }
        commits.push(commit);
    }
    let choice = only.choose(&outline)?;
    for ((name, repo), commit) in config.repos.iter().zip(commits) {
        let inspection = match commit {
            Ok(commit) => Ok(inspect(&config, repo, commit, &choice)),
            // None of its documents can have been chosen.
            Err(_) if choice.is_partial() => Ok(Inspection::default()),
            Err(error) => Err(error),
        };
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
        let all = inspect_all(&self.source, &self.only, &self.no_cluster, global).await?;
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
