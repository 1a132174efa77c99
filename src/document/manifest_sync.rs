//! The kind that applies a folder of manifests.

use schemars::JsonSchema;
use serde::Deserialize;

use super::applying::{self, Drift, HealthCheck, HealthCheckExprs, IgnoreRule};
use super::overlay::{self, CommonMetadata, Decryption, IgnoreFiles, ImageChange, Layout, Patch, PostBuild};
use super::{Check, Diagnostics, Dialect, Helm, PinRule, common::with_common_fields, paths::tidy, pinning};
use crate::model::{GitRef, Labels, RepoUrl, Scheme, Selector, TagRange, names};

with_common_fields! {
    /// Keeps the objects that a folder or file yields.
    #[derive(Debug, Deserialize, JsonSchema)]
    #[serde(deny_unknown_fields, rename_all = "camelCase")]
    pub(crate) struct ManifestSync {
        /// A folder or a file, from the repository's root. Required unless `helm` names a published chart.
        #[serde(default)]
        pub source_path: String,
        /// The objects themselves, in place of `sourcePath`.
        pub manifests: Option<Vec<serde_json::Value>>,
        /// In place of `sourcePath`: folders and charts that are rendered as Argo CD renders them, and joined.
        pub sources: Option<Vec<super::AppSource>>,
        #[schemars(skip)]
        pub application: Option<super::Application>,
        /// Default: the commit that holds this document.
        pub source_repo: Option<RepoRef>,
        /// In place of `sourceRepo`, a source that is made by these copies, in order.
        #[serde(default)]
        pub source_copies: Vec<super::SourceCopy>,
        /// Whose signature the source must have. For the commit that holds this document, see the RepoConfig.
        pub verify: Option<super::Verify>,
        /// Folders to leave out, from the repository's root.
        #[serde(default)]
        pub exclude_dirs: Vec<String>,
        /// Build only the kustomizations below `sourcePath` whose `metadata.labels` match.
        pub selector: Option<Selector>,
        /// Build only the kustomizations below `sourcePath` whose `commonAnnotations` include these.
        pub match_annotations: Option<Labels>,
        /// How charts are rendered, or which published chart is.
        pub helm: Option<Helm>,
        /// How `sourcePath` is read.
        #[serde(default)]
        pub layout: Layout,
        /// Files of the source that do not exist for this document.
        pub ignore_files: Option<IgnoreFiles>,
        /// Replaces the namespace of every namespaced object.
        pub target_namespace: Option<String>,
        pub name_prefix: Option<String>,
        pub name_suffix: Option<String>,
        /// kustomize's patches, in order.
        #[serde(default)]
        pub patches: Vec<Patch>,
        /// Other names, tags or digests for images.
        #[serde(default)]
        pub images: Vec<ImageChange>,
        /// Folders with kustomize's components, from `sourcePath`.
        #[serde(default)]
        pub components: Vec<String>,
        #[serde(default)]
        pub ignore_missing_components: bool,
        /// Set on each object itself, and not on its templates or selectors.
        pub common_metadata: Option<CommonMetadata>,
        /// Variables, written `${NAME}`, that are replaced in the built objects.
        pub post_build: Option<PostBuild>,
        /// Where the key for SOPS files is. With `layout: flux`, nothing is decrypted without this.
        pub decryption: Option<Decryption>,
        /// For namespaced objects that name none. It is created if missing.
        pub default_namespace: Option<String>,
        /// Which images are pinned to a digest. The first rule that matches counts.
        #[serde(default)]
        pub image_tags_to_pin: Vec<PinRule>,
        /// Pin only the images of these registries, such as ghcr.io. Default: any.
        pub image_registries: Option<Vec<String>>,
        /// Propose the objects to this branch as a pull request, and apply nothing.
        pub(super) dest_repo: Option<RepoRef>,
        /// The folder in `destRepo` that is replaced whole.
        pub(super) dest_path: Option<String>,
        /// Where the pull request's branch is pushed. Default: `destRepo`, and the branch `towline/<name>`.
        pub(super) fork_repo: Option<RepoRef>,
        /// For the pull request.
        #[serde(default)]
        pub(super) pr_labels: Vec<String>,
        /// Default: `manual`, and under hydros.dev `auto`.
        pub(super) merge: Option<Merge>,
        /// The clusters to apply to: `{}` is all. Default: `home`.
        pub(super) clusters: Option<Selector>,
        /// With `never`, objects that leave git are left running.
        pub(super) prune: Option<Prune>,
        /// What becomes of the objects when this document leaves git. Default: as `prune` says.
        pub(super) deletion_policy: Option<DeletionPolicy>,
        /// The ManifestSyncs that it renders become its children. Default: they are passed over.
        #[serde(default)]
        pub(super) yields_documents: bool,
        /// Makes one document of this for each matching folder.
        pub for_each: Option<super::ForEach>,
        /// Only for an imported document, in place of a source.
        #[schemars(skip)]
        pub application_set: Option<super::ApplicationSet>,
        /// A new version waits for `towline promote`.
        #[serde(default)]
        pub manual: bool,
        /// The stages by which a new version reaches the clusters, and what a failure does.
        pub(super) rollout: Option<super::Rollout>,
        /// `NAMESPACE/NAME`. It is impersonated for what this document writes, deletes and asks to read.
        pub(super) service_account: Option<String>,
        /// Whether every object must be healthy for the document to be Ready. Default: true.
        pub(super) wait: Option<bool>,
        /// Objects that must be healthy for the document to be Ready, whatever `wait` says.
        #[serde(default)]
        pub(super) health_checks: Vec<HealthCheck>,
        /// CEL expressions that take the place of the built-in health of a kind.
        #[serde(default)]
        pub(super) health_check_exprs: Vec<HealthCheckExprs>,
        /// What is done about an edit or a deletion in the cluster.
        #[serde(default)]
        pub(super) drift: Drift,
        /// Fields that are set at creation and then left alone.
        #[serde(default)]
        pub(super) ignore: Vec<IgnoreRule>,
        /// Delete an object and create it again when an immutable field changes. For one that holds data, that is held.
        #[serde(default)]
        pub(super) force: bool,
        /// Limits on the namespaces and kinds of the objects. Default: none.
        pub(super) allow: Option<crate::model::Allow>,
        /// For an Application only.
        #[serde(default)]
        #[schemars(skip)]
        pub(super) lua_health_checks: Vec<crate::model::LuaCheck>,
        /// Whether `defaultNamespace` is created if it is missing. Default: true.
        pub(super) create_namespace: Option<bool>,
    }
    paused: "Change and delete nothing.",
    depends_on: "Documents that must be Ready before a new version is applied.",
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Prune {
    Never,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
pub(crate) enum DeletionPolicy {
    Delete,
    Orphan,
}

/// A repository: `url`, or `org` and `repo` on the host of the RepoConfig's own.
#[derive(Debug, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct RepoRef {
    url: Option<RepoUrl>,
    org: Option<String>,
    repo: Option<String>,
    /// Default: the repository's HEAD.
    branch: Option<String>,
    /// A regular expression. `?semver=` chooses only among the tags that match it.
    semver_filter: Option<String>,
    /// Which layer of an OCI artifact holds the files. Default: a Helm chart's, else the first.
    layer_media_type: Option<String>,
    /// The login, in place of the RepoConfig's credentials.
    pub secret_ref: Option<super::SecretRef>,
}

impl ManifestSync {
    pub fn picks_kustomizations(&self) -> bool {
        self.selector.is_some() || self.match_annotations.is_some()
    }
}

impl Check for ManifestSync {
    fn check(&self, diagnostics: &mut Diagnostics) {
        let may_yield = self.clusters.is_none()
            && self.helm.is_none()
            && self.dest_repo.is_none()
            && self.image_tags_to_pin.is_empty();
        diagnostics.require(
            "yieldsDocuments",
            may_yield || !self.yields_documents,
            "it cannot go with `clusters`, `helm`, `destRepo` or `imageTagsToPin`; give those to the children",
        );
        let message = "with `destRepo` nothing is applied; use `merge: manual`, which is the default";
        diagnostics.require("manual", !self.manual || self.dest_repo.is_none(), message);
        if let Some(rollout) = &self.rollout {
            let message = "with `destRepo` nothing is applied; move it to the ManifestSync that applies the result";
            diagnostics.require("rollout", self.dest_repo.is_none(), message);
            diagnostics.require("rollout", !self.yields_documents, "it would not govern the children; give it to them");
            diagnostics.within("rollout", |diagnostics| rollout.check(diagnostics));
        }
        if let Some(for_each) = &self.for_each {
            diagnostics.require(
                "forEach",
                self.dest_repo.is_none(),
                "its documents cannot hydrate; remove one of them",
            );
            diagnostics.within("forEach", |diagnostics| for_each.check(diagnostics));
        }
        if self.manifests.is_some() {
            let has_source = !self.source_path.is_empty()
                || self.source_repo.is_some()
                || !self.source_copies.is_empty()
                || self.helm.is_some();
            diagnostics.require("manifests", !has_source, "it takes the place of a source; remove one of them");
        } else if let Some(set) = &self.application_set {
            for repo in set.repositories.iter().filter_map(|it| it.source_repo.as_ref()) {
                diagnostics.within("applicationSet", |diagnostics| repo.check(diagnostics));
            }
        } else if self.helm.as_ref().is_some_and(|helm| helm.repo.is_some()) {
            let message = "`helm.repo` names the chart already; remove one of them";
            diagnostics.require("sourcePath", self.source_path.is_empty(), message);
            diagnostics.require("sourceRepo", self.source_repo.is_none(), message);
        } else if self.sources.is_none() {
            let message = "it is missing or empty; give a folder or a file, or . for the repository's root";
            let means_root = diagnostics.dialect() == Some(Dialect::Hydros);
            diagnostics.require("sourcePath", means_root || !self.source_path.is_empty(), message);
        }
        diagnostics.require(
            "helm",
            self.helm.is_none() || !self.picks_kustomizations(),
            "a selector picks only kustomizations; remove one of them",
        );
        if let Some(helm) = &self.helm {
            diagnostics.within("helm", |diagnostics| helm.check(diagnostics));
        }
        diagnostics.note("defaultNamespace", self.default_namespace.as_deref().map_or(Ok(()), names::dns_label));
        diagnostics.note("selector", self.selector.as_ref().map_or(Ok(()), Selector::check));
        let picks_one_way = self.selector.is_none() || self.match_annotations.is_none();
        diagnostics.require(
            "matchAnnotations",
            picks_one_way,
            "`selector` picks kustomizations too; remove one of them",
        );
        for (index, rule) in self.image_tags_to_pin.iter().enumerate() {
            diagnostics.within(&format!("imageTagsToPin/{index}"), |diagnostics| rule.check(diagnostics));
        }
        diagnostics.note(
            "imageRegistries",
            self.image_registries.iter().flatten().try_for_each(|host| pinning::check_registry(host)),
        );
        diagnostics.note("clusters", self.clusters.as_ref().map_or(Ok(()), Selector::check));
        if let Some(repo) = &self.source_repo {
            diagnostics.within("sourceRepo", |diagnostics| repo.check(diagnostics));
        }
        overlay::check(self, diagnostics);
        super::application::check(self, diagnostics);
        check_copies(self, diagnostics);
        check_hydration(self, diagnostics);
        applying::check(self, diagnostics);
        super::allow::check(self, diagnostics);
        super::verify::check(self, diagnostics);
    }

    fn refusal(word: &str) -> Option<&'static str> {
        match word {
            "functions" => Some("towline runs no code from a repository, so use kustomize's patches or replacements"),
            "imageBuilder" => Some("use an Image document, and name it in `dependsOn`"),
            "latestTagPrefix" => Some("use the strategy `mutableTag` or `sourceCommit`"),
            _ => None,
        }
    }
}

impl Check for RepoRef {
    fn check(&self, diagnostics: &mut Diagnostics) {
        let named = matches!((&self.url, &self.org, &self.repo), (Some(_), None, None) | (None, Some(_), Some(_)));
        diagnostics.require("", named, "give either `url`, or both `org` and `repo`");
        let has_ref = self.url.as_ref().is_some_and(|url| *url.reference() != GitRef::Head);
        diagnostics.require(
            "branch",
            !has_ref || self.branch.is_none(),
            "`url` names a ref already; remove one of them",
        );
        let is_oci = self.url.as_ref().is_some_and(|url| url.scheme() == Scheme::Oci);
        diagnostics.require("branch", !is_oci || self.branch.is_none(), "a registry has none; end `url` in :TAG");
        diagnostics.require("layerMediaType", is_oci || self.layer_media_type.is_none(), "it needs an oci:// `url`");
        if let Some(filter) = &self.semver_filter {
            let has_range = self.url.as_ref().is_some_and(|url| matches!(url.reference(), GitRef::Semver(_)));
            diagnostics.require("semverFilter", has_range, "it needs a `url` that ends in ?semver=RANGE");
            diagnostics.note("semverFilter", TagRange::parse_filter(filter).map(drop));
        }
        if let Some(secret) = &self.secret_ref {
            diagnostics.within("secretRef", |diagnostics| secret.check(diagnostics));
        }
    }
}

impl RepoRef {
    pub(super) fn names_ref(&self) -> bool {
        self.branch.is_some() || self.url.as_ref().is_some_and(|url| *url.reference() != GitRef::Head)
    }

    pub fn resolve(&self, main: Option<&RepoUrl>) -> Result<RepoUrl, String> {
        let url = match (&self.url, self.org.as_ref().zip(self.repo.as_ref()), main) {
            (Some(url), ..) => url.clone().with_layer(self.layer_media_type.clone()),
            (None, Some((org, repo)), Some(main)) => main.sibling(org, repo)?,
            _ => return Err("`org` and `repo` need the host of a RepoConfig's `repo`; give --config, or `url`".into()),
        };
        if let GitRef::Semver(tags) = url.reference() {
            let filter = self.semver_filter.clone();
            return Ok(url.with_reference(GitRef::Semver(TagRange { filter, ..tags.clone() })));
        }
        match &self.branch {
            Some(branch) => {
                Ok(url
                    .with_reference(GitRef::Named(format!("refs/heads/{}", branch.trim_start_matches("refs/heads/")))))
            }
            None => Ok(url),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub(crate) enum Merge {
    /// As soon as branch protection allows.
    Auto,
    Manual,
}

fn check_copies(spec: &ManifestSync, diagnostics: &mut Diagnostics) {
    for (index, copy) in spec.source_copies.iter().enumerate() {
        diagnostics.within(&format!("sourceCopies/{index}"), |diagnostics| copy.check(diagnostics));
    }
    let others = [
        ("sourceRepo", spec.source_repo.is_some()),
        ("helm.repo", spec.helm.as_ref().is_some_and(|helm| helm.repo.is_some())),
        ("destRepo", spec.dest_repo.is_some()),
    ];
    for (field, is_given) in others {
        if is_given && !spec.source_copies.is_empty() {
            diagnostics.note("sourceCopies", Err(format!("it cannot be used with `{field}`; remove one of them")));
        }
    }
}

fn check_dest_path(path: &str) -> Result<(), String> {
    let is_reserved = |name: &str| name == ".." || [".git", ".github"].iter().any(|own| name.eq_ignore_ascii_case(own));
    match tidy(path) {
        path if path.is_empty() => Err("it is replaced whole, so it must name a folder below the root".into()),
        path if path.split('/').any(is_reserved) || path.contains(|c: char| c.is_control() || c == '\\') => {
            Err("it cannot hold `..`, `.git`, `.github`, `\\` or a control character; name a plain folder".into())
        }
        _ => Ok(()),
    }
}

fn check_hydration(spec: &ManifestSync, diagnostics: &mut Diagnostics) {
    let Some(dest) = &spec.dest_repo else {
        diagnostics.require(
            "",
            diagnostics.dialect() != Some(Dialect::Hydros),
            "under hydros.dev, `destRepo` is required",
        );
        let given = [
            ("forkRepo", spec.fork_repo.is_some()),
            ("destPath", spec.dest_path.is_some()),
            ("prLabels", !spec.pr_labels.is_empty()),
            ("merge", spec.merge.is_some()),
        ];
        let message = "it needs `destRepo`, without which the objects would be applied; add that, or remove this";
        for (field, is_given) in given {
            diagnostics.require(field, !is_given, message);
        }
        return;
    };
    diagnostics.within("destRepo", |diagnostics| dest.check(diagnostics));
    diagnostics.require("destRepo", dest.names_ref(), "it needs a `branch`, which pull requests are merged into");
    if let Some(fork) = &spec.fork_repo {
        diagnostics.within("forkRepo", |diagnostics| fork.check(diagnostics));
    }
    for (field, repo) in
        [("sourceRepo", &spec.source_repo), ("destRepo", &spec.dest_repo), ("forkRepo", &spec.fork_repo)]
    {
        let has_secret = repo.as_ref().is_some_and(|repo| repo.secret_ref.is_some());
        diagnostics.require(field, !has_secret, "hydration reads no cluster; remove `secretRef`");
    }
    diagnostics.note("destPath", check_dest_path(spec.dest_path.as_deref().unwrap_or_default()));
    let message = "with `destRepo` nothing is applied; move it to the ManifestSync that applies the result";
    diagnostics.require("clusters", spec.clusters.is_none(), message);
}
