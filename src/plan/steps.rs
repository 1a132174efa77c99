//! Whose turn it is among the Applications of a RollingSync. It keeps no state, so a restart changes nothing.

use super::Gate;
use crate::model::Limit;

pub(crate) struct Member {
    /// From 1. `None` for one that is invalid, and so may be in the first.
    pub step: Option<usize>,
    pub max_update: Option<Limit>,
    /// What it says to those that wait for it: `Open` only if it is Ready at its newest version.
    pub readiness: Gate,
    /// It has been given its newest version.
    pub has_started: bool,
}

/// A gate for each member. It is open if all the earlier steps are Ready, and its own has room.
pub(crate) fn gates(members: &[Member]) -> Vec<Gate> {
    let mut order = Vec::from_iter(0..members.len());
    order.sort_by_key(|index| (members[*index].step, !members[*index].has_started));
    let mut gates = vec![Gate::Open; members.len()];
    let is_unready = |member: &&Member| member.readiness != Gate::Open;
    let unknown = members.iter().filter(|member| member.step.is_none()).find(is_unready);
    let mut ahead = None;
    for step in order.chunk_by(|a, b| members[*a].step == members[*b].step) {
        if members[step[0]].step.is_none() {
            continue;
        }
        let most = members[step[0]].max_update.map_or(usize::MAX, |limit| limit.of(step.len()).max(1));
        let mut changing = Vec::new();
        for index in step {
            let member = &members[*index];
            // Of those that fill the step, the one that is likeliest to make room.
            let in_the_way =
                || changing.iter().copied().min_by_key(|it: &&Member| matches!(it.readiness, Gate::Stuck(_)));
            match ahead.or_else(|| (changing.len() >= most).then(in_the_way).flatten()) {
                Some(other) => gates[*index] = other.readiness.clone(),
                None if is_unready(&member) => changing.push(member),
                None => {}
            }
        }
        ahead = ahead.or(changing.first().copied()).or(unknown);
    }
    gates
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each is a step and a letter: `r` is Ready, `w` has a version to get, and `p` has it and is not yet healthy.
    /// Gives for each the place of the one that it waits for.
    fn waits(members: &str, max_update: Option<Limit>) -> String {
        let member = |(place, text): (usize, &str)| Member {
            step: text[..1].parse().ok(),
            max_update,
            readiness: if text.ends_with('r') { Gate::Open } else { Gate::Waiting(place.to_string()) },
            has_started: !text.ends_with('w'),
        };
        let members = Vec::from_iter(members.split(' ').enumerate().map(member));
        gates(&members)
            .into_iter()
            .map(|gate| if let Gate::Waiting(place) = gate { place } else { "-".into() })
            .collect()
    }

    #[test]
    fn a_step_waits_for_every_earlier_one_even_past_one_with_nothing_to_do() {
        assert_eq!(waits("3w 2r 1p 1w", None), "22--");
        assert_eq!(waits("3w 2w 1r 1r", None), "1---");
        assert_eq!(waits("?w 1r 2w", None), "--0");
    }

    #[test]
    fn no_more_than_max_update_change_at_once_and_those_under_way_count_first() {
        assert_eq!(waits("1w 1r 1w 1w", Some(Limit::Count(2))), "---0");
        assert_eq!(waits("1w 1w 1p", Some(Limit::Percent(10))), "22-");
    }
}
