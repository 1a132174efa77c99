//! The fields that every kind's `spec` has.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::model::{DocumentId, DocumentKind, Window, names::suggest};

/// As they are written in a file.
pub(crate) const COMMON_FIELDS: [&str; 3] = ["paused", "dependsOn", "windows"];

pub(super) struct CommonFields {
    pub paused: bool,
    pub depends_on: Vec<DocumentId>,
    pub windows: Vec<Window>,
}

pub(super) trait HasCommonFields {
    fn common_fields(&self) -> CommonFields;
}

/// Declares a kind's `spec`: the struct as it is written, and the common fields after its own. The strings describe
/// the common fields in the kind's schema.
///
/// It is a macro because serde's `flatten` does not work with `deny_unknown_fields`.
macro_rules! with_common_fields {
    (
        $(#[$($attribute:tt)*])*
        pub(crate) struct $name:ident { $($fields:tt)* }
        paused: $paused:tt,
        depends_on: $depends_on:tt,
    ) => {
        $(#[$($attribute)*])*
        pub(crate) struct $name {
            $($fields)*
            #[doc = $paused]
            #[serde(default)]
            paused: bool,
            #[doc = $depends_on]
            #[serde(default)]
            depends_on: Vec<$crate::document::common::Dependency>,
            /// When a new version may start. Default: at any time.
            #[serde(default)]
            windows: Vec<$crate::model::Window>,
        }

        impl $crate::document::common::HasCommonFields for $name {
            fn common_fields(&self) -> $crate::document::common::CommonFields {
                $crate::document::common::CommonFields {
                    paused: self.paused,
                    depends_on: self.depends_on.iter().map(|dependency| dependency.0.clone()).collect(),
                    windows: self.windows.clone(),
                }
            }
        }
    };
}
pub(super) use with_common_fields;

/// `Kind/name`, or `Kind/namespace/name`.
#[derive(Clone, Debug, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub(crate) struct Dependency(#[schemars(with = "String")] pub DocumentId);

impl TryFrom<String> for Dependency {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let (kind, namespace, name) = match text.split('/').collect::<Vec<_>>()[..] {
            [kind, name] => (kind, None, name),
            [kind, namespace, name] => (kind, Some(namespace), name),
            _ => return Err(format!("write `{text}` as Kind/name or Kind/namespace/name, such as ManifestSync/web")),
        };
        Ok(Self(DocumentId::new(known_kind(kind)?, namespace, name)))
    }
}

pub(super) fn known_kind(name: &str) -> Result<DocumentKind, String> {
    DocumentKind::named(name)
        .ok_or_else(|| format!("unknown kind `{name}`; {}", suggest(name, &DocumentKind::ALL.map(DocumentKind::name))))
}
