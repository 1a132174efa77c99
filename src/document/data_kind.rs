//! The kinds of object that a document reads values from.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::model::Kind;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
pub(crate) enum DataKind {
    Secret,
    ConfigMap,
}

impl DataKind {
    pub fn kind(self) -> Kind {
        if self == Self::Secret { Kind::SECRET.into() } else { Kind::CONFIG_MAP.into() }
    }
}
