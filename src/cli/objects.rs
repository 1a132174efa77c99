//! The part of `towline status RECORD` that is read from the clusters themselves.

use std::{cmp::Reverse, path::PathBuf};

use super::{output::one_line, screen::Screen, tree_text::tree_text};
use crate::{
    cluster::{self, Api},
    config::{self, ClusterSpec, Config, ConfigSources},
    model::{
        HOME,
        names::{counted, suggest},
        summarise,
    },
    record::{ClusterStatus, FAILURES, Record},
    tree::{self, Tree},
};

/// Beside home.
const MOST_CLUSTERS: usize = 3;

#[derive(clap::Args)]
pub(super) struct Objects {
    /// Show RECORD's objects on this cluster [default: home, and the first 3 where it is not Ready]
    #[arg(long, env = "TOWLINE_CLUSTER", value_name = "NAME")]
    cluster: Option<String>,
    /// A config whose Clusters say how to reach them [default: your kubeconfig's context of the cluster's name]
    #[arg(long, env = "TOWLINE_CONFIG", value_name = "PATH")]
    config: Option<PathBuf>,
}

impl Objects {
    /// Whatever goes wrong is a line of the text: the record has been shown, and that is the command's job.
    pub async fn show(&self, record: &Record, home: &ClusterSpec, home_api: &Api, screen: Screen) -> String {
        let all = &record.status.clusters;
        if record.name.document().is_none() || all.is_empty() {
            return String::new();
        }
        let chosen = match choose(all, self.cluster.as_deref()) {
            Ok(chosen) => chosen,
            Err(why) => return format!("\n{}", screen.indented(&why, 0)),
        };
        let config = if chosen.iter().all(|it| *it.name == *HOME) { Ok(None) } else { self.load(home) };
        let read = async |cluster: &ClusterStatus| {
            let config = if *cluster.name == *HOME { None } else { config.as_ref().map_err(String::clone)?.as_ref() };
            let connection = cluster::reach(&cluster.name, home, home_api, config).await?;
            tree::read(&connection.api, &connection.api_resources, record, &cluster.name).await
        };
        let trees = futures::future::join_all(chosen.iter().map(|cluster| read(cluster))).await;
        let mut text = String::new();
        for (cluster, tree) in chosen.iter().zip(trees) {
            let body = body(record, cluster, tree, screen);
            if !body.is_empty() {
                text += &format!("\n{}\n{body}", screen.bold(&format!("Objects on {}:", one_line(&cluster.name))));
            }
        }
        if self.cluster.is_none() && chosen.len() < all.len() {
            let others = counted(all.len() - chosen.len(), if chosen.is_empty() { "cluster" } else { "more cluster" });
            text += &format!(
                "\n{}",
                screen.indented(&format!("It is on {others}; --cluster NAME shows its objects there."), 0)
            );
        }
        text
    }

    fn load(&self, home: &ClusterSpec) -> Result<Option<Config>, String> {
        let Some(path) = &self.config else { return Ok(None) };
        let sources = ConfigSources {
            config: Some(path.clone()),
            repo: None,
            name: String::new(),
            dirs: Vec::new(),
            home: home.clone(),
            flux: None,
            argocd: None,
        };
        config::load(&sources).map(Some).map_err(|diagnostics| summarise(&diagnostics))
    }
}

fn choose<'a>(all: &'a [ClusterStatus], name: Option<&str>) -> Result<Vec<&'a ClusterStatus>, String> {
    if let Some(name) = name {
        let names: Vec<_> = all.iter().map(|cluster| &*cluster.name).collect();
        let found = all.iter().find(|cluster| *cluster.name == *name);
        let unknown = || format!("It does not go to a cluster `{name}`; {}", suggest(name, &names));
        return found.map(|cluster| vec![cluster]).ok_or_else(unknown);
    }
    let (home, mut others): (Vec<_>, Vec<_>) = all.iter().partition(|cluster| *cluster.name == *HOME);
    others.retain(|cluster| !cluster.ready || all.len() == 1);
    // In a halted rollout, most clusters only wait.
    others.sort_by_key(|cluster| Reverse((!cluster.unhealthy.is_empty(), FAILURES.contains(&&*cluster.reason))));
    Ok(home.into_iter().chain(others.into_iter().take(MOST_CLUSTERS)).collect())
}

fn body(record: &Record, cluster: &ClusterStatus, tree: Result<Tree, String>, screen: Screen) -> String {
    let has_marked = record.status.kinds_on(&cluster.name).iter().any(|kind| !kind.is_placeholder());
    match tree {
        Err(why) => screen.indented(&format!("Not shown: {why}"), 2),
        // The owner label names the record and its home cluster, so another team's cluster has no such object.
        Ok(tree) if tree.objects.is_empty() && tree.gaps.is_empty() && has_marked && *cluster.name != *HOME => {
            screen.indented(&format!("None was found; check that your kubeconfig leads to {}.", cluster.name), 2)
        }
        Ok(tree) if tree.objects.is_empty() && tree.gaps.is_empty() && has_marked => {
            screen.indented("None was found.", 2)
        }
        Ok(tree) => tree_text(&tree, screen),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn home_and_the_clusters_in_most_trouble_are_shown() {
        let cluster = |(name, reason): (&str, &str)| ClusterStatus {
            name: name.into(),
            reason: reason.into(),
            ready: reason == "Ready",
            ..ClusterStatus::default()
        };
        let all =
            [("a", "Ready"), ("b", "Waiting"), ("c", "Waiting"), ("d", "Waiting"), ("e", "Unhealthy"), (HOME, "Ready")];
        let all = all.map(cluster);
        let names = |all, name| choose(all, name).map(|it| Vec::from_iter(it.iter().map(|it| &*it.name)).join(" "));
        assert_eq!(names(&all, None).unwrap(), "home e b c");
        assert_eq!(names(&all[..1], None).unwrap(), "a");
        assert_eq!(names(&all, Some("a")).unwrap(), "a");
        assert!(names(&all, Some("hom")).unwrap_err().contains("`home`"));
    }
}
