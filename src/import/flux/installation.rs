//! Flux's own installation: what belongs to it, and the flags that it gives the controllers.

use std::collections::BTreeSet;

use serde_json::Value;

use super::{
    SYSTEM, is_own_group,
    tree::{Item, OWN_ACCOUNTS, Tree, text_or},
};
use crate::{
    import::Role,
    model::{
        DocumentId, Object,
        json::{items, text},
    },
};

pub(super) const CONTROLLERS: [&str; 8] = [
    "kustomize-controller",
    "helm-controller",
    "source-controller",
    "source-watcher",
    "notification-controller",
    "image-reflector-controller",
    "image-automation-controller",
    "flux-operator",
];

/// What an installation has besides CRDs, its Namespace, ConfigMaps and Secrets.
const KINDS: [&str; 7] =
    ["Deployment", "Service", "ServiceAccount", "ClusterRole", "ClusterRoleBinding", "NetworkPolicy", "ResourceQuota"];

const CHARTS: [&str; 3] = ["flux2", "flux-operator", "flux-instance"];

#[derive(Default, PartialEq)]
pub(super) struct Flags {
    pub kustomize: Controller,
    pub helm: Controller,
    watcher: Controller,
    operator: Controller,
}

#[derive(Default, PartialEq)]
pub(super) struct Controller {
    pub default_service_account: String,
    pub no_cross_namespace_refs: bool,
    pub age_secret: String,
    pub strict_variables: bool,
    pub ignores_chart_digest: bool,
    /// Flags that narrow what Flux does, and that the translation cannot.
    unheeded: Vec<&'static str>,
}

impl Flags {
    /// Those of the controller that reconciles this kind.
    pub fn of(&self, kind: &str) -> &Controller {
        match kind {
            "Kustomization" => &self.kustomize,
            "ArtifactGenerator" => &self.watcher,
            "ResourceSet" => &self.operator,
            _ => &self.helm,
        }
    }

    fn named(&mut self) -> [(&'static str, &mut Controller); 4] {
        [
            ("kustomize-controller", &mut self.kustomize),
            ("helm-controller", &mut self.helm),
            ("source-watcher", &mut self.watcher),
            ("flux-operator", &mut self.operator),
        ]
    }

    fn read(&mut self, item: &Item, chart: Option<&str>) {
        let values = &item.spec()["values"];
        for (name, controller) in self.named() {
            match (chart, name) {
                (None, _) if item.kind() == "Deployment" && item.name() == name => {
                    controller.read_deployment(&item.value)
                }
                (Some("flux-operator"), "flux-operator") => controller.read_tenancy(&values["multitenancy"], name),
                (_, "flux-operator") => {}
                (Some("flux2"), _) => controller.read_chart_values(name, values),
                _ => controller.read_instance(name, instance(item)),
            }
        }
    }
}

impl Controller {
    /// Takes what another part sets, unless that would lift a limit. Of two names, the one that is set already stays.
    fn tighten(&mut self, other: &Self) {
        let strictness = |account: &str| match account {
            "" => 0,
            _ if OWN_ACCOUNTS.contains(&account) => 1,
            _ => 2,
        };
        if strictness(&other.default_service_account) > strictness(&self.default_service_account) {
            self.default_service_account.clone_from(&other.default_service_account);
        }
        if self.age_secret.is_empty() {
            self.age_secret.clone_from(&other.age_secret);
        }
        self.no_cross_namespace_refs |= other.no_cross_namespace_refs;
        self.strict_variables |= other.strict_variables;
        self.ignores_chart_digest |= other.ignores_chart_digest;
    }

    fn read_deployment(&mut self, deployment: &Value) {
        for container in items(&deployment["spec"]["template"]["spec"]["containers"]) {
            self.read_words(items(&container["args"]).iter().map(text));
        }
    }

    fn read_instance(&mut self, name: &str, instance: &Value) {
        let cluster = &instance["cluster"];
        if cluster["multitenant"] == true {
            self.no_cross_namespace_refs = true;
            self.default_service_account = text_or(&cluster["tenantDefaultServiceAccount"], "default").into();
            self.read_words(["--no-remote-bases"].into_iter());
        }
        // The Deployments are not in git, so the flags are picked out of the patches' text.
        for patch in items(&instance["kustomize"]["patches"]) {
            let target = text(&patch["target"]["name"]);
            let body = text(&patch["patch"]);
            let is_for_all = !patch["target"].is_null() && (target.is_empty() || target.contains(".*"));
            let short = name.trim_end_matches("-controller");
            if is_for_all || target.contains(short) || (target.is_empty() && body.contains(name)) {
                let lines = body.lines().filter(|line| !line.trim_start().starts_with('#'));
                let words = lines.flat_map(|line| line.split([' ', '"', '\'', '[', ']', '{', '}']));
                self.read_words(words.map(|word| word.trim_end_matches(',')).filter(|word| word.len() > 1));
            }
        }
    }

    /// The values of the chart flux2.
    fn read_chart_values(&mut self, name: &str, values: &Value) {
        self.no_cross_namespace_refs |= values["multitenancy"]["enabled"] == true;
        self.read_tenancy(&values["multitenancy"], "default");
        let key = name.replace("-controller", "Controller");
        self.read_words(items(&values[key]["container"]["additionalArgs"]).iter().map(text));
    }

    fn read_tenancy(&mut self, tenancy: &Value, default: &str) {
        if tenancy["enabled"] == true {
            self.default_service_account = text_or(&tenancy["defaultServiceAccount"], default).into();
        }
    }

    fn read_words<'a>(&mut self, words: impl Iterator<Item = &'a str>) {
        let mut words = words.peekable();
        while let Some(word) = words.next() {
            let (flag, given) = word.split_once('=').map_or((word, None), |(flag, value)| (flag, Some(value)));
            let value = given.or(words.peek().copied()).unwrap_or_default();
            match flag {
                "--default-service-account" => self.default_service_account = value.into(),
                "--sops-age-secret" => self.age_secret = value.into(),
                "--no-cross-namespace-refs" => self.no_cross_namespace_refs = given.is_none_or(is_true),
                "--no-remote-bases" if given.is_none_or(is_true) => self.unheeded.push("--no-remote-bases"),
                "--watch-all-namespaces" if !given.is_none_or(is_true) => self.unheeded.push("--watch-all-namespaces"),
                "--watch-label-selector" => self.unheeded.push("--watch-label-selector"),
                "--feature-gates" => {
                    for gate in value.split(',').filter_map(|gate| gate.split_once('=')) {
                        match gate {
                            ("StrictPostBuildSubstitutions", on) => self.strict_variables = is_true(on),
                            ("DisableChartDigestTracking", on) => self.ignores_chart_digest = is_true(on),
                            _ => {}
                        }
                    }
                }
                _ => {}
            }
        }
    }
}

fn is_true(value: &str) -> bool {
    matches!(value, "1" | "t" | "T" | "true" | "True" | "TRUE")
}

/// For an object that is not of Flux's own kinds.
pub(super) fn role(object: &Object) -> Role {
    let kind = object.kind.name();
    if kind == "CustomResourceDefinition" && object.name.split_once('.').is_some_and(|(_, group)| is_own_group(group)) {
        return Role::Installation;
    }
    if !KINDS.contains(&kind) || object.kind.is_custom() {
        return Role::Ordinary;
    }
    let value = object.value();
    let label = |key: &str| text(&value["metadata"]["labels"][format!("app.kubernetes.io/{key}")]);
    let is_controller = kind == "Deployment" && CONTROLLERS.contains(&&*object.name);
    let containers = items(&value["spec"]["template"]["spec"]["containers"]);
    let is_part = (label("part-of") == "flux" && (is_controller || !label("instance").is_empty()))
        || label("name") == "flux-operator"
        || (is_controller && containers.iter().any(|container| text(&container["image"]).contains("fluxcd/")));
    if !is_part {
        return Role::Ordinary;
    }
    let mut flags = Controller::default();
    flags.read_deployment(&value);
    if is_controller && flags != Controller::default() { Role::Translated } else { Role::Installation }
}

/// The name of the chart, if the object is a HelmRelease of one that installs Flux.
fn chart<'a>(tree: &'a Tree, item: &'a Item) -> Option<&'a str> {
    let reference = &item.spec()["chartRef"];
    let path = match tree.get(text(&reference["kind"]), item.namespace_of(reference), text(&reference["name"])) {
        Some(source) => text_or(&source.spec()["url"], text(&source.spec()["chart"])),
        None => text(&item.spec()["chart"]["spec"]["chart"]),
    };
    path.trim_end_matches('/').rsplit('/').next().filter(|name| item.kind() == "HelmRelease" && CHARTS.contains(name))
}

pub(super) fn is_part(tree: &Tree, item: &Item) -> bool {
    matches!(item.kind(), "Deployment" | "FluxInstance") || chart(tree, item).is_some()
}

/// The parts whose settings count: a tenant's do not.
fn parts<'a>(tree: &'a Tree) -> impl Iterator<Item = &'a Item<'a>> {
    let parts = tree.items().filter(|item| is_part(tree, item) && !tree.tenants.contains(item.parent));
    parts.map(|item| -> &'a Item<'a> { item })
}

/// The documents that rendered a part which sets a default service account.
pub(super) fn confining(tree: &Tree) -> Vec<DocumentId> {
    let mut documents = BTreeSet::new();
    for item in parts(tree) {
        let mut flags = Flags::default();
        flags.read(item, chart(tree, item));
        if flags.named().iter().any(|(_, controller)| !controller.default_service_account.is_empty()) {
            documents.insert(item.parent.clone());
        }
    }
    documents.into_iter().collect()
}

/// The `spec` of a FluxInstance, which the chart flux-instance has in its values.
fn instance<'a>(item: &'a Item) -> &'a Value {
    if item.kind() == "FluxInstance" { item.spec() } else { &item.spec()["values"]["instance"] }
}

/// Flux may be in any namespace, so whoever may define a Deployment in one can add a part. No part undoes another.
pub(super) fn flags(tree: &Tree) -> Flags {
    let mut all: Vec<_> = parts(tree).collect();
    all.sort_by_key(|item| item.namespace != SYSTEM);
    let mut flags = Flags::default();
    for item in all {
        let mut of_part = Flags::default();
        of_part.read(item, chart(tree, item));
        for ((_, controller), (_, other)) in flags.named().into_iter().zip(of_part.named()) {
            controller.tighten(other);
        }
    }
    flags
}

pub(super) fn syncs(tree: &Tree) -> Vec<Value> {
    parts(tree).map(|item| instance(item)["sync"].clone()).filter(|sync| !sync.is_null()).collect()
}

pub(super) fn notice(tree: &Tree, item: &Item) -> String {
    let mut flags = Flags::default();
    flags.read(item, chart(tree, item));
    let mut unheeded: Vec<_> = flags.named().into_iter().flat_map(|(_, it)| it.unheeded.clone()).collect();
    unheeded.sort();
    unheeded.dedup();
    let notice = "it is part of Flux itself, and is left out";
    if unheeded.is_empty() { notice.into() } else { format!("{notice}; not obeyed: {}", unheeded.join(", ")) }
}
