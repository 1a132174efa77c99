//! Letting held deletions go ahead.

use super::plan::{Change, Plan, Refusal, Write};
use crate::{
    model::names::counted,
    record::{HeldGroup, HeldStatus, PAUSED, Record},
};

pub(super) fn plan(record @ Record { name, status, .. }: &Record, keep: bool) -> Result<Plan, Refusal> {
    let Some(held) = status.held.as_ref().or(status.waiting_deletions.as_ref()) else {
        return Err(Refusal::NothingToDo(format!("nothing is held on {name}")));
    };
    if held.command.is_empty() && !keep {
        return Err(Refusal::NothingToDo(format!(
            "an approval would delete nothing of {name}. {}With --keep, it is left running and no longer managed.",
            held_objects(held, usize::MAX, |_| true)
        )));
    }
    let stays = |group: &HeldGroup| group.in_use && !keep;
    let staying: usize = held.groups.iter().filter(|group| stays(group)).map(|group| group.listed).sum();
    let count = counted(held.count.saturating_sub(staying), "object");
    let later = if status.is(PAUSED) { ", once it is resumed" } else { "" };
    let mut objects = held_objects(held, usize::MAX, |group| !stays(group));
    if staying > 0 {
        objects += &format!("Not approved: {}.\n{}", counted(staying, "object"), held_objects(held, usize::MAX, stays));
    }
    let (verb, summary) = match keep {
        true => ("letting go of", format!("Leave {count} of {name} running and no longer managed{later}.")),
        false => ("deleting", format!("Delete {count} of {name}{later}.")),
    };
    let done = format!(
        "Approved {verb} {count} of {name}{later}.\n{objects}\
         A running towline acts on it at once; otherwise the next `towline sync` does."
    );
    Ok(Plan {
        summary,
        details: objects.lines().map(String::from).collect(),
        command: format!("towline approve {name}{}", if keep { " --keep" } else { "" }),
        writes: vec![Write::new(record, Change::Approve { keep, sets: held.sets.clone() }, done)],
    })
}

/// Each reason, followed by its objects. At most `most` objects are listed for each.
pub(crate) fn held_objects(held: &HeldStatus, most: usize, include: impl Fn(&HeldGroup) -> bool) -> String {
    let mut text = String::new();
    let mut unlisted = held.count.saturating_sub(held.objects.len());
    for (group, objects) in held.by_reason().into_iter().filter(|(group, _)| include(group)) {
        text += &format!("Held since {}:\n", group.reason);
        text.extend(objects.iter().take(most).map(|object| format!("  {object}\n")));
        unlisted += objects.len().saturating_sub(most);
    }
    if unlisted > 0 && !text.is_empty() {
        text += &format!("  and {unlisted} more\n");
    }
    text
}
