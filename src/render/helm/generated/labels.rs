//! Telling apart the several values of one text by the words around them, as in a list of users and passwords.

use super::{capture::GAP, segments::is_word};

pub(super) struct Pairing {
    /// For each gap of the new text, its number in the earlier text.
    pub earlier: Vec<Option<usize>>,
    /// The earlier gaps that may belong to a new one that got none.
    pub doubtful: Vec<usize>,
}

/// The words on a gap's line, as far as the gaps next to it.
struct Label<'a> {
    before: Vec<&'a str>,
    after: Vec<&'a str>,
    /// What stands between the last word and the gap.
    separator: String,
    /// `before` is about this value, and not about the one before it.
    is_name: bool,
}

fn is_gap(token: &&str) -> bool {
    *token == GAP
}

fn words<'a>(tokens: &[&'a str]) -> Vec<&'a str> {
    tokens.iter().copied().filter(|token| token.starts_with(is_word)).collect()
}

fn labels<'a>(tokens: &[&'a str]) -> Vec<Label<'a>> {
    let mut labels = Vec::new();
    for line in tokens.split(|token| *token == "\n") {
        let parts: Vec<_> = line.split(is_gap).collect();
        let is_list = parts.windows(2).all(|pair| words(pair[0]).len() == 1);
        for pair in parts.windows(2) {
            let before = words(pair[0]);
            let separator = pair[0].rsplit(|token| token.starts_with(is_word)).next().unwrap_or_default().concat();
            let is_name = !before.is_empty() && (parts.len() == 2 || is_list);
            labels.push(Label { before, after: words(pair[1]), separator, is_name });
        }
    }
    labels
}

fn only(labels: &[Label], is_it: impl Fn(&Label) -> bool) -> Option<usize> {
    let mut found = (0..labels.len()).filter(|index| is_it(&labels[*index]));
    found.next().filter(|_| found.next().is_none())
}

/// Both texts are tokens, with a `GAP` for each value.
pub(super) fn pair(new_tokens: &[&str], old_tokens: &[&str]) -> Pairing {
    let (new, old) = (labels(new_tokens), labels(old_tokens));
    let mut earlier = Vec::new();
    for label in &new {
        let has_line = |other: &Label| other.before == label.before && other.after == label.after;
        let has_name = |other: &Label| label.is_name && other.is_name && other.before == label.before;
        let by_line = only(&new, has_line).and(only(&old, has_line));
        earlier.push(by_line.or(only(&new, has_name).and(only(&old, has_name))));
    }
    let unpaired: Vec<_> = (0..new.len()).filter(|index| earlier[*index].is_none()).collect();
    let mut doubtful: Vec<_> = (0..old.len()).filter(|index| !earlier.contains(&Some(*index))).collect();
    let has_new_name = |index: &usize| new[*index].is_name && old.iter().all(|it| it.before != new[*index].before);
    if unpaired.iter().all(has_new_name) {
        let is_in_list = |index: &usize| {
            let mut paired = new.iter().zip(&earlier).filter(|(_, earlier)| earlier.is_some());
            paired.any(|(it, _)| it.separator == new[*index].separator && it.before.len() == new[*index].before.len())
        };
        // As with the keys of a Secret, a new name gets a new value.
        if unpaired.iter().all(|index| is_in_list(index) && new[*index].before.len() == 1) {
            doubtful.clear();
        } else if let ([index], [_]) = (&unpaired[..], &doubtful[..])
            && !is_in_list(index)
        {
            earlier[*index] = doubtful.pop();
        }
    } else if keeps_order(new_tokens, old_tokens) {
        for index in unpaired {
            earlier[index] = doubtful.iter().position(|old| *old == index).map(|place| doubtful.remove(place));
        }
    }
    Pairing { earlier, doubtful }
}

/// Whether values came or went only at the end, or else no word has moved past a value.
fn keeps_order(new: &[&str], old: &[&str]) -> bool {
    let new: Vec<_> = new.split(is_gap).map(words).collect();
    let old: Vec<_> = old.split(is_gap).map(words).collect();
    if new.len() != old.len() {
        let shared = new.len().min(old.len()) - 1;
        let (a, b) = (&new[shared], &old[shared]);
        // Otherwise the last words may name another entry, or one was put before the last.
        return new[..shared] == old[..shared] && (a.starts_with(b) || b.starts_with(a));
    }
    let has_left = |word: &&str| new.iter().zip(&old).any(|(new, old)| old.contains(word) && !new.contains(word));
    !new.iter().zip(&old).any(|(new, old)| new.iter().any(|word| !old.contains(word) && has_left(word)))
}
