//! What has become of a child that no render defines.

use super::MOST_LEVELS;
use crate::model::DocumentId;

/// How a child's last known parent, or a further ancestor, stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::reconcile::documents) enum Standing {
    /// It is valid, and its newest inputs were rendered without fault.
    Sound,
    Broken,
    Deselected,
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

/// `ancestors` begin with the last known parent, and end early if a record was lost. `unreadable` names something
/// that may define any document, and cannot be rendered.
pub(in crate::reconcile::documents) fn absence<'a>(
    ancestors: impl Iterator<Item = (&'a DocumentId, Standing)>,
    unreadable: Option<&str>,
) -> Absence {
    let mut has_parent = false;
    for (level, (id, standing)) in ancestors.take(MOST_LEVELS).enumerate() {
        match standing {
            Standing::Broken => {
                let relation = if level == 0 { "parent" } else { "ancestor" };
                return Absence::Frozen(format!("its {relation} {id} cannot be rendered, so it is left as it is"));
            }
            Standing::Deselected => return Absence::Deselected,
            Standing::Sound => has_parent |= level == 0,
            Standing::Missing => {}
        }
    }
    match unreadable {
        // The parent may have been renamed, with a mistake.
        Some(what) if !has_parent => {
            Absence::Frozen(format!("it may now belong to {what}, which cannot be rendered, so it is left as it is"))
        }
        _ => Absence::Removed,
    }
}
