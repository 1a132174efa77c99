//! An Application's sources as `sources`, and the Secrets that hold their logins.

use serde_json::{Value, json};

use super::{
    draft::Draft,
    item::Item,
    project::{Project, normalized},
    tree::Tree,
};
use crate::model::{
    RepoUrl, VersionRange,
    json::{items, text},
};

const LOGIN_KEYS: [&str; 6] =
    ["username", "password", "bearerToken", "sshPrivateKey", "githubAppID", "githubAppPrivateKey"];

/// Whether a `repo-creds` Secret is for this repository. `h.com` is not for `h.com.example`, where anyone could
/// collect the login. Both are normalized.
fn is_covered(url: &str, prefix: &str) -> bool {
    let has_path = prefix.split_once("://").map_or(prefix, |(_, address)| address).contains('/');
    url.strip_prefix(prefix).is_some_and(|rest| has_path || rest.is_empty() || rest.starts_with(['/', ':']))
}

/// The Secret with the login for a repository. The project's own outranks one that is for all.
pub(super) fn login<'a>(tree: &'a Tree, url: &str, project: &str) -> Option<&'a Item<'a>> {
    let url = normalized(url);
    let usable = |kind: &'static str| {
        tree.repositories.iter().filter(move |it| it.kind == kind && (it.project.is_empty() || it.project == project))
    };
    let own = usable("repository").filter(|it| it.url == url).max_by_key(|it| it.project.len());
    let own = own.map(|it| &tree.items[it.item]);
    let has_login = |item: &&Item| LOGIN_KEYS.iter().any(|key| !item.secret_key(key).is_empty());
    let template = usable("repo-creds").filter(|it| is_covered(&url, &it.url));
    let template = template.max_by_key(|it| (it.url.len(), it.project.len())).map(|it| &tree.items[it.item]);
    own.filter(has_login).or(template)
}

fn with_login(mut holder: Value, login: Option<&Item>) -> Value {
    if let Some(secret) = login {
        holder["secretRef"] = json!({"name": secret.name(), "namespace": secret.namespace});
    }
    holder
}

fn is_range(revision: &str) -> bool {
    let has_sign =
        revision.contains(['*', '^', '~', '<', '>', '=', '|', ' ']) || revision.to_lowercase().ends_with(".x");
    has_sign && VersionRange::parse(revision).is_ok()
}

/// `None` for the RepoConfig's own commit. The error does not quote the URL, which may hold a password.
pub(super) fn source_repo(tree: &Tree, url: &str, revision: &str, project: &str) -> Result<Option<Value>, String> {
    if (tree.settings.is_own_source)(url, revision) {
        return Ok(None);
    }
    let escaped = revision.replace('%', "%25").replace('&', "%26");
    let is_oci = url.starts_with("oci://");
    let end = match revision {
        "" | "HEAD" => String::new(),
        _ if is_range(revision) => format!("?semver={escaped}"),
        _ if is_oci && revision.contains(':') => format!("@{revision}"),
        _ if is_oci => format!(":{revision}"),
        _ if revision.len() == 40 && revision.chars().all(|c| c.is_ascii_hexdigit()) => format!("?sha={revision}"),
        _ => format!("?ref={escaped}"),
    };
    let whole = format!("{}{end}", url.trim().trim_end_matches('/'));
    whole.parse::<RepoUrl>()?;
    Ok(Some(with_login(json!({"url": whole}), login(tree, url, project))))
}

pub(super) fn translate(draft: &mut Draft, project: Option<&Project>) {
    let spec = draft.item.spec();
    let listed = items(&spec["sources"]).iter().enumerate();
    let mut given: Vec<_> = listed.map(|(index, source)| (format!("spec.sources[{index}]"), source)).collect();
    if given.is_empty() {
        given.push(("spec.source".into(), &spec["source"]));
    }
    let mut sources = Vec::new();
    for (field, source) in given {
        match translate_one(draft, project, source) {
            Ok(source) => sources.push(source),
            Err(why) => draft.refuse(&format!("{field}.{why}")),
        }
    }
    draft.spec["sources"] = json!(sources);
}

fn translate_one(draft: &mut Draft, project: Option<&Project>, given: &Value) -> Result<Value, String> {
    let tree = draft.tree;
    let project_name = draft.item.project();
    let [url, revision, chart] = ["repoURL", "targetRevision", "chart"].map(|key| text(&given[key]));
    if url.is_empty() {
        return Err("repoURL: it is missing".into());
    }
    let mut source = json!({"repoURL": url});
    for key in ["targetRevision", "path", "ref", "directory", "kustomize", "helm"] {
        if !given[key].is_null() && given[key] != "" {
            source[key] = given[key].clone();
        }
    }
    let login = login(tree, url, project_name);
    if chart.is_empty() {
        if let Some(repo) = source_repo(tree, url, revision, project_name).map_err(|why| format!("repoURL: {why}"))? {
            source["sourceRepo"] = repo;
        }
        if source["path"].is_null() && source["ref"].is_null() {
            return Err("path: it is missing; give a folder, or . for the repository's root".into());
        }
    } else if url.contains('@') {
        return Err("repoURL: it must hold no credentials; put them in a repository Secret".into());
    } else if revision.is_empty() {
        return Err("targetRevision: a chart needs a version, or a range such as *".into());
    } else {
        let repo = if url.contains("://") { url.to_owned() } else { format!("oci://{url}") };
        source["chart"] = with_login(json!({"repo": repo, "name": chart, "version": revision}), login);
        // Argo CD does not look at the path of a chart.
        crate::model::json::remove(&mut source, "", "path");
    }
    if let Some(login) = login
        && (!chart.is_empty() || !source["sourceRepo"].is_null())
    {
        draft.rely_on(login);
    }
    let is_scoped = || {
        let url = normalized(url);
        tree.repositories.iter().any(|it| it.kind == "repository" && it.project == project_name && it.url == url)
    };
    if project.is_some_and(|project| !project.has_source(url, is_scoped())) {
        return Err(format!("repoURL: the project {project_name} does not allow {url}; add it to its sourceRepos"));
    }
    if !given["plugin"].is_null() {
        let name = text(&given["plugin"]["name"]);
        if !tree.settings.kustomize_plugins.iter().any(|known| known == name) {
            let named = if name.is_empty() { "its name" } else { name };
            return Err(format!(
                "plugin: towline runs no plugin; if this one only runs `kustomize build`, list {named} in the \
                 RepoConfig's argocd.kustomizePlugins"
            ));
        }
        draft.has_plugin = true;
    }
    Ok(source)
}
