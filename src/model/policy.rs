//! How a document asks for its objects to be applied, and what makes it Ready.

use std::sync::Arc;

use super::{Allow, Health, HealthExprs, Kind, LuaCheck, ObjectId, RecordName, Resource, argo_health};

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Policy {
    /// Whether every object must be healthy for the document to be Ready.
    pub waits: bool,
    /// These objects must be healthy in any case.
    pub health_checks: Vec<CheckedObject>,
    pub health_exprs: Vec<Arc<HealthExprs>>,
    /// Drift is reported, and not repaired.
    pub reports_drift: bool,
    pub creates_namespace: bool,
    pub forces: bool,
    pub allow: Option<Allow>,
    /// Set if health is judged as Argo CD does.
    pub lua_checks: Option<Vec<LuaCheck>>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct CheckedObject {
    /// `None` for whichever group has a kind of this name.
    pub group: Option<String>,
    pub kind: String,
    pub namespace: String,
    pub name: String,
}

/// Follows a health that the shared watches cannot tell.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct HealthWatch {
    pub record: RecordName,
    pub resource: Resource,
    pub target: HealthTarget,
    pub exprs: Option<Arc<HealthExprs>>,
    /// As `Controls::service_account`.
    pub service_account: Option<String>,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum HealthTarget {
    /// The objects that have this owner label.
    Owned(Arc<str>),
    /// An object that the document does not apply.
    Other(ObjectId),
}

/// What a `HealthWatch` saw of one object.
#[derive(Debug)]
pub(crate) struct HealthReading {
    pub id: ObjectId,
    /// As `Live::managed`. It tells the health of an older version from that of the present one.
    pub managed: u64,
    pub health: Health,
}

impl Default for Policy {
    fn default() -> Self {
        Self {
            waits: true,
            health_checks: Vec::new(),
            health_exprs: Vec::new(),
            reports_drift: false,
            creates_namespace: true,
            forces: false,
            allow: None,
            lua_checks: None,
        }
    }
}

impl Policy {
    pub fn allows(&self, id: &ObjectId) -> bool {
        self.allow.as_ref().is_none_or(|allow| allow.check(&id.kind, &id.namespace, &id.name).is_ok())
    }

    /// What takes the place of the built-in health of a kind that has no expressions.
    pub fn fixed_health(&self, kind: &Kind) -> Option<Health> {
        argo_health::fixed_health(self.lua_checks.as_ref()?, kind)
    }

    /// Those for the kind itself outrank those for its whole group.
    pub fn exprs_for(&self, kind: &Kind) -> Option<&Arc<HealthExprs>> {
        let of_group = || self.health_exprs.iter().filter(|exprs| exprs.group == kind.group());
        of_group().find(|exprs| exprs.kind == kind.name()).or_else(|| of_group().find(|exprs| exprs.kind.is_empty()))
    }
}
