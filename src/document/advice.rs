//! What to write in place of a field or value that is Flux's or Argo CD's.

use serde_json::Value;

/// Each place is known by a field that it has, and that the others lack.
const DOCUMENT: &str = "paused";
const MANIFEST_SYNC: &str = "sourcePath";
const HELM: &str = "storageNamespace";
const REPOSITORY: &str = "semverFilter";
const REPO_CONFIG: &str = "globs";
const CLUSTER: &str = "kubeconfig";

const KEEP: &str = "what leaves git is deleted; to keep it, give the document the annotation towline.dev/prune: never";
const NO_INTERVAL: &str =
    "remove it: drift is repaired at once, and the RepoConfig's `interval` says how often to fetch";
const NO_REMEDIATION: &str = "what fails is tried again; to go back in its place, set spec.rollout.onFailure: rollback";
const AUTOMATED: &str = "remove it: towline syncs, prunes and repairs unless given `manual: true`, `prune: never` or \
                         `drift: report`";

/// The place, the fields, and the advice. The first row that fits counts.
const FIELDS: &[(&str, &[&str], &str)] = &[
    (MANIFEST_SYNC, &["path"], "use `sourcePath`"),
    (
        MANIFEST_SYNC,
        &["sourceRef", "repoURL", "url", "repo"],
        "use `sourceRepo: {url: URL}`, or nothing for this repository",
    ),
    (MANIFEST_SYNC, &["source"], "use `sourcePath` and `sourceRepo`, or a list in `sources`"),
    (MANIFEST_SYNC, &["targetRevision", "ref", "branch"], "use `sourceRepo: {url: URL?ref=REF}`"),
    (MANIFEST_SYNC, &["destination"], "use `defaultNamespace`, and `clusters` for other clusters than home"),
    (MANIFEST_SYNC, &["namespace"], "use `defaultNamespace`, or `targetNamespace` to move every object"),
    (MANIFEST_SYNC, &["kubeConfig"], "add a Cluster to the config, and select it with `clusters`"),
    (MANIFEST_SYNC, &["serviceAccountName"], "use `serviceAccount: NAMESPACE/NAME`"),
    (MANIFEST_SYNC, &["project"], "remove it; `serviceAccount` and `allow` limit what a document may do"),
    (MANIFEST_SYNC, &["syncPolicy", "automated", "selfHeal"], AUTOMATED),
    (MANIFEST_SYNC, &["syncOptions"], "use `createNamespace` and `force`; every apply is server-side"),
    (MANIFEST_SYNC, &["ignoreDifferences"], "use `ignore`"),
    (MANIFEST_SYNC, &["driftDetection"], "drift is repaired unless `drift: report`; `ignore` leaves fields alone"),
    (MANIFEST_SYNC, &["timeout"], "use `rollout.timeout`, or `towline sync --timeout`"),
    (MANIFEST_SYNC, &["chart", "chartRef"], "use `helm: {repo, chart, version}`, or `sourcePath` for a chart in git"),
    (
        MANIFEST_SYNC,
        &["values", "valuesFrom", "releaseName", "storageNamespace", "postRenderers", "test"],
        "move it into `helm`",
    ),
    (MANIFEST_SYNC, &["install", "upgrade", "rollback", "remediation"], NO_REMEDIATION),
    (MANIFEST_SYNC, &["generators", "template"], "use `forEach` for folders, and `clusters` for clusters"),
    (MANIFEST_SYNC, &["patchesStrategicMerge", "patchesJson6902"], "use `patches`"),
    (DOCUMENT, &["suspend", "suspended"], "use `paused`"),
    (DOCUMENT, &["prune", "deletionPolicy"], KEEP),
    (DOCUMENT, &["interval", "retryInterval"], NO_INTERVAL),
    (DOCUMENT, &["syncPolicy", "automated", "selfHeal"], "remove it: towline syncs, prunes and repairs by itself"),
    (DOCUMENT, &["syncWindows"], "use `windows`"),
    (DOCUMENT, &["revisionHistoryLimit"], "remove it: the last 10 versions are kept"),
    (HELM, &["valueFiles"], "use `valuesFiles`"),
    (HELM, &["valuesObject", "parameters", "set"], "use `values`, as a map"),
    (HELM, &["repoURL", "url", "repository", "sourceRef"], "use `repo`, with the URL of the chart's repository"),
    (HELM, &["targetRevision"], "use `version`"),
    (HELM, &["skipCrds"], "use `crds: skip`"),
    (HELM, &["disableWait"], "use `wait: false`"),
    (HELM, &["namespace", "targetNamespace"], "use spec.defaultNamespace"),
    (HELM, &["install", "upgrade", "rollback", "remediation"], NO_REMEDIATION),
    (HELM, &["interval"], NO_INTERVAL),
    (REPOSITORY, &["ref", "tag", "commit", "revision", "targetRevision"], "end `url` in ?ref=REF"),
    (REPOSITORY, &["semver"], "end `url` in ?semver=RANGE"),
    (REPOSITORY, &["repoURL", "kind", "name"], "give the repository's `url`"),
    (REPOSITORY, &["path"], "use `sourcePath`, beside `sourceRepo`"),
    (REPOSITORY, &["interval"], NO_INTERVAL),
    (REPO_CONFIG, &["url", "repoURL"], "use `repo`"),
    (REPO_CONFIG, &["ref", "branch", "tag", "targetRevision"], "end `repo` in ?ref=REF"),
    (REPO_CONFIG, &["path"], "use `globs`, or `flux: {path: PATH}` or `argocd: {path: PATH}` for such a repository"),
    (REPO_CONFIG, &["secretRef"], "use `auth` or `gitHubAppConfig`"),
    (REPO_CONFIG, &["suspend", "paused"], "run: towline pause NAME.repoconfig"),
    (REPO_CONFIG, &["serviceAccountName"], "use `serviceAccount: NAMESPACE/NAME`"),
    (REPO_CONFIG, &["syncWindows"], "use `windows`"),
    (CLUSTER, &["server", "config", "secretRef"], "use `kubeconfig`, with the path of a file"),
];

/// For a field that is unknown among the `known` ones.
pub(super) fn for_field(field: &str, known: &[&str]) -> Option<&'static str> {
    let fitting = FIELDS.iter().find(|(place, fields, _)| known.contains(place) && fields.contains(&field));
    fitting.map(|(.., advice)| *advice)
}

/// For a value that `field` does not take. For an item of a list, `field` is the list.
pub(super) fn for_value(field: &str, value: &Value) -> Option<&'static str> {
    let word = match value {
        Value::Bool(flag) => flag.to_string(),
        Value::String(text) => text.to_lowercase(),
        _ => String::new(),
    };
    Some(match (field, word.as_str()) {
        ("prune", "false" | "disabled") => "to keep what leaves git, write `prune: never`",
        ("prune", "true" | "enabled") => "remove it: what leaves git is deleted by default",
        ("deletionPolicy", "mirrorprune") => "remove it: by default it follows `prune`",
        ("deletionPolicy", "waitfortermination") => "use `Delete`",
        ("drift", "true" | "enabled") => "remove it: drift is repaired by default",
        ("drift", "false" | "disabled" | "warn") => "to leave drift as it is, write `drift: report`",
        ("crds", "createreplace") => "use `apply`",
        ("dependsOn", _) if value.is_object() => "write it as Kind/name, such as ManifestSync/web",
        ("sourceRepo", _) if value.is_string() => "it must be a map, such as {url: URL}",
        ("chart", _) if value.get("spec").is_some() => {
            "it must be the chart's name, with `repo` and `version` beside it"
        }
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use crate::{document::parse_documents, model::summarise};

    fn faults(kind: &str, spec: &str) -> String {
        let text = format!("apiVersion: towline.dev/v1alpha1\nkind: {kind}\nmetadata: {{name: a}}\nspec: {{{spec}}}\n");
        summarise(&parse_documents("a.yaml", text.as_bytes()).remove(0).read.unwrap_err())
    }

    #[test]
    fn what_flux_and_argo_cd_users_type_gets_towlines_way_to_say_it() {
        for (spec, advice) in [
            ("prune: false", "spec.prune: to keep what leaves git, write `prune: never`"),
            ("prune: true", "deleted by default"),
            ("suspend: true", "use `paused`"),
            ("path: ./a", "use `sourcePath`"),
            ("sourceRef: {kind: GitRepository}", "sourceRepo: {url: URL}"),
            ("interval: 5m", "the RepoConfig's `interval`"),
            ("syncPolicy: {automated: {}}", "`manual: true`"),
            ("dependsOn: [{name: db}]", "spec.dependsOn[0]: write it as Kind/name"),
            ("deletionPolicy: MirrorPrune", "it follows `prune`"),
            ("helm: {valueFiles: [a]}", "use `valuesFiles`"),
            ("helm: {crds: CreateReplace}", "use `apply`"),
            ("sourceRepo: {url: 'https://a.example/b.git', ref: {tag: v1}}", "?ref=REF"),
        ] {
            let said = faults("ManifestSync", &format!("sourcePath: a, {spec}"));
            assert!(said.contains(advice) && !said.contains("did you mean"), "{spec}: {said}");
        }
    }

    #[test]
    fn prune_in_a_kind_that_lacks_it_is_not_taken_for_paused() {
        for kind in ["ManagedService", "VirtualKubelet", "NodePool", "ReplicaSet", "Image"] {
            let said = faults(kind, "prune: false");
            assert!(said.contains("towline.dev/prune: never") && !said.contains("paused"), "{kind}: {said}");
        }
    }

    #[test]
    fn a_choice_that_is_no_string_is_told_the_choices() {
        let said = faults("ManifestSync", "sourcePath: a, helm: {crds: true}");
        assert!(said.contains("spec.helm.crds: use one of: apply, create, skip"), "{said}");
    }
}
