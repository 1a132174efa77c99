//! Limits on which objects a document may write.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Kind, wildcard::matches};

/// A version with any other object is not applied at all.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub(crate) struct Allow {
    /// Who sets these limits, for messages.
    pub set_by: Option<String>,
    /// Globs. One that starts with `!` excludes. Default: any.
    pub namespaces: Option<Vec<String>>,
    /// The kinds that have a namespace. Default: any.
    pub namespaced_kinds: Option<Vec<KindGlob>>,
    #[serde(default)]
    pub except_namespaced_kinds: Vec<KindGlob>,
    /// The kinds that have no namespace. Default: none.
    #[serde(default)]
    pub cluster_kinds: Vec<KindGlob>,
    #[serde(default)]
    pub except_cluster_kinds: Vec<KindGlob>,
}

/// Each field is a glob.
#[derive(Clone, Debug, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct KindGlob {
    /// Default: the core group.
    #[serde(default)]
    pub group: String,
    #[serde(default)]
    pub kind: String,
    /// The object's name. Default: any.
    #[serde(default)]
    pub name: String,
}

impl KindGlob {
    fn covers(&self, kind: &Kind, name: &str) -> bool {
        matches(&self.group, kind.group())
            && matches(&self.kind, kind.name())
            && (self.name.is_empty() || matches(&self.name, name))
    }
}

impl Allow {
    pub fn has_namespace(&self, namespace: &str) -> bool {
        let Some(globs) = &self.namespaces else { return true };
        globs.iter().any(|glob| !glob.starts_with('!') && matches(glob, namespace))
            && !globs.iter().filter_map(|glob| glob.strip_prefix('!')).any(|glob| matches(glob, namespace))
    }

    pub fn has_everything(&self) -> bool {
        let has_all = |globs: &[KindGlob]| {
            globs.iter().any(|it| it.group == "*" && it.kind == "*" && matches!(&*it.name, "" | "*"))
        };
        let has_any_namespace =
            |globs: &Vec<String>| globs.iter().any(|it| it == "*") && !globs.iter().any(|it| it.starts_with('!'));
        self.namespaces.as_ref().is_none_or(has_any_namespace)
            && self.namespaced_kinds.as_deref().is_none_or(has_all)
            && has_all(&self.cluster_kinds)
            && self.except_namespaced_kinds.is_empty()
            && self.except_cluster_kinds.is_empty()
    }

    pub fn setter(&self) -> &str {
        self.set_by.as_deref().unwrap_or("`allow`")
    }

    /// `namespace` is empty for an object that has none. The error does not name the object.
    pub fn check(&self, kind: &Kind, namespace: &str, name: &str) -> Result<(), String> {
        let is_in = |globs: &[KindGlob]| globs.iter().any(|glob| glob.covers(kind, name));
        let what = if namespace.is_empty() {
            if is_in(&self.cluster_kinds) && !is_in(&self.except_cluster_kinds) {
                return Ok(());
            }
            format!("this {}, which has no namespace", kind.as_str())
        } else if !self.namespaced_kinds.as_deref().is_none_or(is_in) || is_in(&self.except_namespaced_kinds) {
            format!("the kind {}", kind.as_str())
        } else if !self.has_namespace(namespace) {
            format!("the namespace {namespace}")
        } else {
            return Ok(());
        };
        Err(format!("{} does not allow {what}; allow it there, or remove the object", self.setter()))
    }
}
