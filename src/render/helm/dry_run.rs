//! Having Helm make a revision of a release, by `helm upgrade --install --dry-run=server` against the stand-in.

use std::{collections::BTreeMap, sync::Arc};

use serde_json::Value;

use super::{
    api_stand_in::{ApiStandIn, ClusterView},
    package::Package,
    program::Installation,
    values::Values,
};
use crate::{
    model::{
        Capabilities, Diagnostic, Digest, Kind, Secrets, ServedKind,
        json::{self, items},
        marks::{HELM_RELEASE_NAME, RECORD_ANNOTATION},
        release_secret::StoredRelease,
    },
    render::lookups::{HelmRun, LookupError, Reading},
    sys::tool,
};

/// Each try may reveal further kinds that the cluster lacks.
const MOST_TRIES: usize = 4;

/// How the chart is to see its release.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct View {
    /// Revision 1 is an install.
    pub revision: u32,
    pub hidden: Hidden,
}

/// What `lookup` does not find. An earlier revision comes out the same only if the chart sees what it saw then.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Hidden {
    Nothing,
    OwnObjects,
    Everything,
}

pub(super) struct DryRun<'a> {
    pub chart: &'a Installation<'a>,
    pub view: View,
    pub capabilities: &'a Capabilities,
    pub package: &'a Package,
    pub values: &'a Values,
    /// Tells runs apart that are otherwise alike.
    pub number: u8,
}

pub(super) struct DryRunOutput {
    pub release: StoredRelease,
    /// What `lookup` found.
    pub found: Vec<Arc<Value>>,
}

impl DryRun<'_> {
    /// If the chart looks up what has not been read yet, the render is void. The next attempt runs Helm again only if
    /// any of that turned out to exist.
    pub fn run(&self) -> Result<DryRunOutput, Vec<Diagnostic>> {
        let context = self.chart.context;
        let lookups = context.given.lookups;
        context.require_complete().map_err(|error| self.chart.error(error))?;
        let Self { view, number, capabilities, .. } = self;
        let inputs = format!("{} {} {}", self.chart.release_name, self.package.digest(), self.values.digest());
        let key = Digest::of([inputs, format!("{view:?} {number} {capabilities:?}")]);
        let objects = self.visible_objects();
        let is_still_missing = |path: &String| objects.get(path).is_none_or(|it| matches!(it, Reading::Missing));
        let run = match lookups.helm_run(key) {
            Some(run) if run.unanswered.iter().all(is_still_missing) => run,
            _ => lookups.keep_helm_run(key, self.run_helm(&objects)?),
        };
        let mut found = Vec::new();
        if view.hidden != Hidden::Everything {
            for path in &run.looked_up {
                // This asks for what is unknown.
                if let Err(LookupError::Failed(why)) = lookups.object(path) {
                    return Err(self.chart.error(why));
                }
                if let Some(Reading::Found(object)) = objects.get(path) {
                    context.secrets.borrow_mut().extend(&secrets_in(object));
                    found.push(object.clone());
                }
            }
        }
        context.require_complete().map_err(|error| self.chart.error(error))?;
        let output = run.output.as_ref().map_err(|error| self.chart.explain(error))?;
        match json::parse::<Value>(output) {
            Ok(helm) if helm["info"].is_object() => {
                let mut release = StoredRelease { helm, notes: None };
                if let Some(post_render) = &self.chart.post_render {
                    post_render.release(self.chart, &mut release)?;
                }
                Ok(DryRunOutput { release, found })
            }
            _ => Err(self.chart.error("helm printed no release; towline needs Helm 3.13 or later")),
        }
    }

    fn visible_objects(&self) -> BTreeMap<String, Reading> {
        let context = self.chart.context;
        let mut objects = context.given.lookups.answers.objects.clone();
        let record = context.record();
        let is_own = |object: &Value| {
            let annotations = &object["metadata"]["annotations"];
            annotations[HELM_RELEASE_NAME] == self.chart.release_name
                || annotations[RECORD_ANNOTATION] == record.as_str()
        };
        match self.view.hidden {
            Hidden::Nothing => {}
            Hidden::OwnObjects => {
                objects.retain(|_, reading| !matches!(reading, Reading::Found(object) if is_own(object)))
            }
            Hidden::Everything => objects.clear(),
        }
        objects
    }

    fn run_helm(&self, objects: &BTreeMap<String, Reading>) -> Result<HelmRun, Vec<Diagnostic>> {
        let chart = self.chart;
        let mut capabilities = self.capabilities.clone();
        let mut tries = 0;
        loop {
            tries += 1;
            let release = (format!("{}/{}", chart.namespace(), chart.release_name), self.view.revision);
            let view = ClusterView { capabilities: capabilities.clone(), release, objects: objects.clone() };
            let server = ApiStandIn::start(view)
                .map_err(|error| chart.error(format!("cannot listen on loopback for helm: {error}")))?;
            let flags = ["upgrade", "--install", "--dry-run=server", "--disable-openapi-validation", "--output=json"];
            let output =
                chart.run(&flags.map(String::from), &[("HELM_KUBEAPISERVER", &server.url)], self.package, self.values);
            // Helm refuses a kind that the cluster lacks. The planner waits for its CRD, and applies the rest.
            if let Err(tool::Error::Failed(_, complaint)) = &output
                && tries < MOST_TRIES
                && add_unserved_kinds(complaint, &mut capabilities)
            {
                continue;
            }
            let looked_up = server.looked_up();
            let unanswered = looked_up.iter().filter(|path| !objects.contains_key(*path)).cloned().collect();
            return Ok(HelmRun { output, looked_up, unanswered });
        }
    }
}

/// Helm names the kinds only in its message. `false` if that names no new one.
fn add_unserved_kinds(complaint: &str, capabilities: &mut Capabilities) -> bool {
    let mut has_added = false;
    for rest in complaint.split("no matches for kind \"").skip(1) {
        if let [kind, " in version ", api_version, ..] = rest.splitn(4, '"').collect::<Vec<_>>()[..] {
            let served =
                ServedKind { kind: kind.into(), plural: format!("{}s", kind.to_lowercase()), namespaced: true };
            has_added |= capabilities.kinds.entry(api_version.into()).or_default().insert(served);
        }
    }
    has_added
}

/// All of an object, or of a list, that does not merely say which object it is.
pub(super) fn secrets_in(object: &Value) -> Secrets {
    let mut secrets = Secrets::default();
    for item in items(&object["items"]) {
        secrets.extend(&secrets_in(item));
    }
    let is_secret = object["kind"] == Kind::SECRET;
    for (field, value) in object.as_object().into_iter().flatten() {
        match field.as_str() {
            "apiVersion" | "kind" | "metadata" | "items" | "immutable" => {}
            "type" if is_secret => {}
            _ => secrets.add_all(value),
        }
    }
    for (key, value) in object["metadata"]["annotations"].as_object().into_iter().flatten() {
        if !["towline.dev/", "meta.helm.sh/", "helm.sh/"].iter().any(|prefix| key.starts_with(prefix)) {
            secrets.add_all(value);
        }
    }
    secrets
}
