//! What has become of a child that no render defines.

use crate::model::DocumentId;

/// How a child's last known parent, or a further ancestor, stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::reconcile::documents) enum Standing {
    /// It is valid, and its newest inputs were rendered without fault.
    Sound,
    Broken,
    /// It is no longer selected, no longer yields documents, or has left git with its record lost.
    Doubtful,
    /// It has left git, or no render defines it either.
    Missing,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub(in crate::reconcile::documents) enum Absence {
    /// A render that is under way may define it.
    Undecided,
    /// It runs on as it is. The text says why.
    Frozen(String),
    Deselected,
    Removed,
}

/// `ancestors` begin with the last known parent. `possible_parent` is a new document that cannot be rendered.
pub(in crate::reconcile::documents) fn absence(
    ancestors: &[(DocumentId, Standing)],
    possible_parent: Option<&DocumentId>,
) -> Absence {
    if let Some(level) = ancestors.iter().position(|(_, standing)| *standing == Standing::Broken) {
        let relation = if level == 0 { "parent" } else { "ancestor" };
        let id = &ancestors[level].0;
        return Absence::Frozen(format!("its {relation} {id} cannot be rendered, so it is left as it is"));
    }
    let has_parent = matches!(ancestors.first(), Some((_, Standing::Sound)));
    match possible_parent {
        _ if ancestors.iter().any(|(_, standing)| *standing == Standing::Doubtful) => Absence::Deselected,
        // The parent may have been renamed, with a mistake.
        Some(id) if !has_parent => Absence::Frozen(format!(
            "it may now belong to {id}, which cannot be rendered, so it is left as it is; correct or remove that"
        )),
        _ => Absence::Removed,
    }
}
