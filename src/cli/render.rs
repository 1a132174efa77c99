//! `towline render`.

use serde_json::{Value, json};

use super::{
    Exit,
    flags::{Global, NoCluster, Source},
    only::Only,
    output::{self, print},
    validate::{inspect_all, problems},
};
use crate::{
    import::{argocd::is_about_plugin, flux::is_about_network},
    model::{Diagnostic, Object},
    yaml,
};

/// Print the objects that the documents yield; needs no cluster
#[derive(clap::Args)]
#[command(after_help = "Examples:
  towline render --dir .
  towline render --dir . --only web
  towline render --config prod.yaml -o json")]
pub(super) struct Render {
    /// With json, one List
    #[arg(short, long, env = "TOWLINE_OUTPUT", value_name = "FORMAT", default_value = "yaml")]
    output: Format,
    /// Print the values of Secrets and decrypted files instead of ***
    #[arg(long, env = "TOWLINE_SHOW_SECRETS", value_parser = clap::builder::BoolishValueParser::new())]
    show_secrets: bool,
    #[command(flatten)]
    only: Only,
    #[command(flatten)]
    source: Source,
    #[command(flatten)]
    no_cluster: NoCluster,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Yaml,
    Json,
}

impl Render {
    /// Prints nothing if anything is wrong: a part of the objects could be taken for all of them.
    pub async fn run(self, global: &Global) -> Result<(), Exit> {
        let mut inspections = inspect_all(&self.source, &self.only, &self.no_cluster, global).await?;
        let is_offline = self.no_cluster.assumed().is_offline;
        for found in inspections.iter_mut().flat_map(|(_, inspection)| inspection) {
            // Such a document would be skipped even if it were valid. `validate` still calls it a fault.
            let is_skipped = |fault: &mut Diagnostic| is_offline && (is_about_network(fault) || is_about_plugin(fault));
            for fault in found.diagnostics.extract_if(.., is_skipped) {
                tracing::warn!("skipped what needs the network or a plugin, and a sync would refuse: {fault}");
            }
            for fault in found.diagnostics.extract_if(.., |fault| found.setting_errors.contains(fault)) {
                tracing::warn!("{fault}");
            }
        }
        if let problems @ [_, ..] = &problems(&inspections)[..] {
            return Err(Exit::Failed(problems.join("\n")));
        }
        let mut items = Vec::new();
        for (id, cluster, render_result) in
            inspections.iter().flat_map(|(_, inspection)| inspection).flat_map(|found| &found.render_results)
        {
            let (objects, place) = match render_result.hydrated() {
                Some(hydrated) => (&*hydrated.objects, "for its destRepo".into()),
                None => (&*render_result.wanted.objects, format!("on {cluster}")),
            };
            for object in objects.iter().filter(|object| !object.kind.is_placeholder()) {
                match self.output {
                    Format::Json => items.push(self.shown(object)),
                    Format::Yaml => print(&format!("---\n# {id} {place}\n{}", yaml::write(&self.shown(object))))?,
                }
            }
        }
        match self.output {
            Format::Json => print(&output::json(&json!({"apiVersion": "v1", "kind": "List", "items": items}))),
            Format::Yaml => Ok(()),
        }
    }

    fn shown(&self, object: &Object) -> Value {
        let mut value = object.value();
        if !self.show_secrets {
            object.masked(&mut value);
        }
        value
    }
}
