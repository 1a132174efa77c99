//! The config's two kinds, as they are written.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;

use super::team::{NotifySpec, SopsSpec, VerifySpec};
use crate::{
    document::{Check, Diagnostics, Dialect, Globs},
    model::{GitRef, Period, PruneMode, RepoList, RepoMapping, RepoUrl, Scheme, Selector, Window, names},
    source::Auth,
};

/// A repository to watch, and what its documents may do.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct RepoConfigSpec {
    /// With `?ref=` for a branch or tag, or `?sha=`. Default: the remote's HEAD.
    pub repo: Option<RepoUrl>,
    /// The files to search for documents. `*` stays within a folder, and `!pattern` excludes.
    pub globs: Vec<String>,
    /// A document must match at least one. Absent: all match.
    pub selectors: Vec<Selector>,
    /// Default: `--interval`.
    pub interval: Option<Period>,
    git_hub_app_config: Option<AppSpec>,
    /// Instead of a GitHub App.
    auth: Option<AuthSpec>,
    /// Holds the secret of the push webhooks.
    pub webhook_secret_file: Option<PathBuf>,
    /// age identities, as `age-keygen` writes them, for files that are encrypted with SOPS.
    pub sops_age_key_file: Option<PathBuf>,
    pub sops: Option<SopsSpec>,
    /// A Docker config.json, with the logins for image registries and chart repositories.
    pub registry_config_file: Option<PathBuf>,
    /// Globs for other repositories that are read with these credentials.
    pub read_repos: Vec<String>,
    /// Globs for the repositories that hydration may push to and open pull requests in. Default: none.
    pub write_repos: Vec<String>,
    /// Other RepoConfigs' hydration of a `destPath` stands still for this long after each change by this one.
    takeover_for: Option<Period>,
    /// hydros's name for `takeoverFor`, under hydros.dev only.
    pause: Option<Period>,
    /// A source that is an `input` is read from its `output`. The first that matches counts.
    pub(super) repo_mappings: Vec<RepoMapping>,
    /// `NAMESPACE/NAME`. It is impersonated, on every cluster, for each write and dry run that documents cause.
    service_account: Option<String>,
    /// The clusters that its documents may reach. Default: all.
    pub allowed_clusters: Selector,
    pub prune: PruneMode,
    /// When a new version of any of its documents may start. Default: at any time.
    pub windows: Vec<Window>,
    /// Run a Flux repository as it is.
    pub flux: Option<FluxSpec>,
    /// Run an Argo CD repository as it is.
    pub argocd: Option<ArgoCdSpec>,
    /// Lets Images be built. A build runs the repository's code, which can then reach every credential of the process.
    pub allow_image_builds: bool,
    /// Comment on each pull request with what merging it would do.
    pub plan_pull_requests: bool,
    pub notify: Vec<NotifySpec>,
    pub verify: Option<VerifySpec>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct FluxSpec {
    /// The folder that `flux bootstrap --path` was given.
    pub path: String,
    /// An unset variable is an error, as from Flux 2.9, and not empty.
    #[serde(default)]
    pub strict: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct ArgoCdSpec {
    /// The file or folder with the first Applications or ApplicationSets, which `kubectl apply` was given.
    pub path: String,
    /// The names of plugins that do nothing but `kustomize build`.
    #[serde(default)]
    pub kustomize_plugins: Vec<String>,
    /// CEL expressions that take the place of the Lua health checks in `argocd-cm`, as in a ManifestSync.
    #[serde(default)]
    pub health_check_exprs: Vec<Value>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct AppSpec {
    /// The App's id, or its client id.
    #[serde(rename = "appID")]
    app_id: AppId,
    /// A PEM file.
    #[serde(rename = "privateKey")]
    private_key: PathBuf,
    /// Default: derived from the host of `repo`.
    #[serde(rename = "apiURL")]
    api_url: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(try_from = "Value")]
struct AppId(String);

impl TryFrom<Value> for AppId {
    type Error = &'static str;

    fn try_from(value: Value) -> Result<Self, Self::Error> {
        match value {
            Value::Number(number) if number.is_u64() => Ok(Self(number.to_string())),
            Value::String(text) if !text.is_empty() => Ok(Self(text)),
            _ => Err("it must be the App's number or its client id"),
        }
    }
}

impl JsonSchema for AppId {
    fn schema_name() -> std::borrow::Cow<'static, str> {
        "AppId".into()
    }

    fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
        schemars::json_schema!({"type": ["integer", "string"]})
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
struct AuthSpec {
    /// Default: `git`.
    username: Option<String>,
    /// Holds a password or a token.
    password_file: Option<PathBuf>,
    ssh_key_file: Option<PathBuf>,
    known_hosts_file: Option<PathBuf>,
}

impl RepoConfigSpec {
    pub(super) fn of(repo: Option<RepoUrl>) -> Self {
        Self { repo, ..Self::default() }
    }

    /// Whom its documents act as.
    pub fn user(&self) -> Option<String> {
        self.service_account.as_deref().map(names::service_account_user)
    }

    pub fn takeover(&self) -> Option<std::time::Duration> {
        self.takeover_for.or(self.pause).map(|period| period.0)
    }

    pub(super) fn credentials(&self) -> Auth {
        match (self.git_hub_app_config.clone(), self.auth.clone()) {
            (Some(AppSpec { app_id, private_key, api_url }), _) => {
                Auth::App { app_id: app_id.0, key_file: private_key, api_url }
            }
            (_, Some(AuthSpec { username, password_file: Some(password_file), .. })) => {
                Auth::Password { username: username.unwrap_or("git".into()), password_file }
            }
            (_, Some(AuthSpec { username, ssh_key_file: Some(key_file), known_hosts_file, .. })) => {
                Auth::Ssh { username, key_file, known_hosts_file }
            }
            _ => Auth::Anonymous,
        }
    }

    pub(super) fn files(&mut self) -> impl Iterator<Item = &mut PathBuf> {
        let auth =
            self.auth.iter_mut().flat_map(|a| [&mut a.password_file, &mut a.ssh_key_file, &mut a.known_hosts_file]);
        auth.flatten()
            .chain(&mut self.webhook_secret_file)
            .chain(&mut self.sops_age_key_file)
            .chain(&mut self.registry_config_file)
            .chain(self.sops.iter_mut().flat_map(SopsSpec::files))
            .chain(self.notify.iter_mut().flat_map(NotifySpec::files))
            .chain(self.verify.iter_mut().flat_map(VerifySpec::files))
            .chain(self.git_hub_app_config.iter_mut().map(|app| &mut app.private_key))
    }
}

impl Check for RepoConfigSpec {
    fn check(&self, diagnostics: &mut Diagnostics) {
        diagnostics.require("", self.repo.is_some(), "the field `repo` is required");
        diagnostics.note("globs", Globs::new(&self.globs).map(drop));
        diagnostics.note("readRepos", RepoList::new(&self.read_repos).map(drop));
        diagnostics.note("writeRepos", RepoList::new(&self.write_repos).map(drop));
        let may_pause = diagnostics.dialect() == Some(Dialect::Hydros) && self.takeover_for.is_none();
        diagnostics.require(
            "pause",
            self.pause.is_none() || may_pause,
            "it is hydros's name for `takeoverFor`; use only that",
        );
        if let Some(account) = &self.service_account {
            diagnostics.note("serviceAccount", names::service_account(account));
        }
        for (index, mapping) in self.repo_mappings.iter().enumerate() {
            diagnostics.note(&format!("repoMappings/{index}"), mapping.check());
        }
        let has_both = self.flux.is_some() && self.argocd.is_some();
        diagnostics.require("argocd", !has_both, "it cannot go with `flux`; give each a RepoConfig of its own");
        diagnostics.note("allowedClusters", self.allowed_clusters.check());
        for (index, selector) in self.selectors.iter().enumerate() {
            diagnostics.note(&format!("selectors/{index}"), selector.check());
        }
        for (index, receiver) in self.notify.iter().enumerate() {
            diagnostics.within(&format!("notify/{index}"), |diagnostics| receiver.check(diagnostics));
        }
        if let Some(sops) = &self.sops {
            diagnostics.within("sops", |diagnostics| sops.check(diagnostics));
        }
        if let Some(verify) = &self.verify {
            diagnostics.within("verify", |diagnostics| verify.check(diagnostics));
            let is_git = self.repo.as_ref().is_none_or(|repo| repo.scheme() != Scheme::Oci);
            diagnostics.require("verify", is_git, "these keys sign commits, and `repo` is in a registry; remove it");
        }
        if self.plan_pull_requests
            && let Some(repo) = &self.repo
        {
            let has_api = matches!(self.credentials(), Auth::App { .. } | Auth::Password { .. })
                && matches!(repo.scheme(), Scheme::Https | Scheme::Http);
            let message = "it needs an https:// `repo`, with gitHubAppConfig or a token in auth.passwordFile";
            diagnostics.require("planPullRequests", has_api, message);
            let is_branch = match repo.reference() {
                GitRef::Head => true,
                GitRef::Named(name) => !name.starts_with("refs/") || name.starts_with("refs/heads/"),
                GitRef::Commit(_) | GitRef::Semver(_) => false,
            };
            diagnostics.require(
                "planPullRequests",
                is_branch,
                "`repo` follows no branch, so nothing is merged into it",
            );
        }
        if let Some(auth) = &self.auth {
            diagnostics.require("auth", self.git_hub_app_config.is_none(), "give either `auth` or `gitHubAppConfig`");
            let has_one = auth.password_file.is_some() != auth.ssh_key_file.is_some();
            diagnostics.require("auth", has_one, "give either `passwordFile` or `sshKeyFile`");
        }
        if let Some(app) = &self.git_hub_app_config {
            let key = app.private_key.to_string_lossy();
            let is_file = !key.contains("://") && !key.contains("PRIVATE KEY");
            let advice =
                "it must be a file's path; keys and secret manager URIs are not supported, so mount the key as a file";
            diagnostics.require("gitHubAppConfig/privateKey", is_file, advice);
            let over_ssh = self.repo.as_ref().is_some_and(|repo| repo.scheme() == Scheme::Ssh);
            diagnostics.require(
                "repo",
                !over_ssh,
                "a GitHub App fetches over HTTPS; use the repository's https:// URL",
            );
        }
    }
}

/// How to reach a cluster, and when to change it. `home` has only `windows`: towline's own credentials reach it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct ClusterSpec {
    pub kubeconfig: Option<PathBuf>,
    /// Default: the kubeconfig's current context.
    pub context: Option<String>,
    /// When a new version may start there. Default: at any time.
    pub windows: Vec<Window>,
    /// For a cluster that a Secret defines, in place of `kubeconfig` and `context`.
    #[serde(skip)]
    #[schemars(skip)]
    pub inline: Option<Kubeconfig>,
}

/// As JSON text, which is smaller than a tree of values. It holds credentials.
#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Kubeconfig(pub std::sync::Arc<str>);

impl std::fmt::Debug for Kubeconfig {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("Kubeconfig")
    }
}

impl ClusterSpec {
    /// The kubeconfigs that are read for it.
    pub fn files(&self) -> Vec<PathBuf> {
        match (&self.kubeconfig, std::env::var_os("KUBECONFIG").filter(|paths| !paths.is_empty())) {
            _ if self.inline.is_some() => Vec::new(),
            (Some(path), _) => vec![path.clone()],
            (None, Some(paths)) => std::env::split_paths(&paths).collect(),
            (None, None) => std::env::home_dir()
                .map(|home| home.join(".kube/config"))
                .filter(|path| path.exists())
                .into_iter()
                .collect(),
        }
    }
}

impl Check for ClusterSpec {
    fn check(&self, _: &mut Diagnostics) {}
}

/// Each Secret of the home cluster that matches is a Cluster.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct ClusterSecretsSpec {
    pub namespace: String,
    /// Default: every Secret of the namespace.
    #[serde(default)]
    pub selector: Selector,
    /// The programs that their kubeconfigs may run, as each `command` is written. Default: none.
    #[serde(default)]
    pub allow_exec: Vec<String>,
}

impl Check for ClusterSecretsSpec {
    fn check(&self, diagnostics: &mut Diagnostics) {
        diagnostics.note("namespace", names::dns_label(&self.namespace));
        diagnostics.note("selector", self.selector.check());
    }
}
