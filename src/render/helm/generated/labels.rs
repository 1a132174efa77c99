//! Telling apart the several values of one text by the words around them, as in a list of users and passwords.

use std::collections::{BTreeMap, BTreeSet};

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

impl Label<'_> {
    /// Every label has one.
    fn line(&self) -> Option<[&[&str]; 2]> {
        Some([self.before.as_slice(), self.after.as_slice()])
    }

    fn name(&self) -> Option<&[&str]> {
        self.is_name.then_some(self.before.as_slice())
    }

    /// The entries of one list have the same.
    fn shape(&self) -> (&str, usize) {
        (self.separator.as_str(), self.before.len())
    }
}

/// For each new key, its place among the old ones, if each side has it just once.
fn pair_by<K: Ord>(new: Vec<Option<K>>, old: Vec<Option<K>>) -> Vec<Option<usize>> {
    let mut earlier = vec![None; new.len()];
    let mut places = BTreeMap::<K, [Vec<usize>; 2]>::new();
    for (side, keys) in [new, old].into_iter().enumerate() {
        for (index, key) in keys.into_iter().enumerate() {
            if let Some(key) = key {
                places.entry(key).or_default()[side].push(index);
            }
        }
    }
    for [in_new, in_old] in places.values() {
        if let ([in_new], [in_old]) = (in_new.as_slice(), in_old.as_slice()) {
            earlier[*in_new] = Some(*in_old);
        }
    }
    earlier
}

/// Both texts are tokens, with a `GAP` for each value.
pub(super) fn pair(new_tokens: &[&str], old_tokens: &[&str]) -> Pairing {
    let new = labels(new_tokens);
    let old = labels(old_tokens);
    let by_line = pair_by(new.iter().map(Label::line).collect(), old.iter().map(Label::line).collect());
    let by_name = pair_by(new.iter().map(Label::name).collect(), old.iter().map(Label::name).collect());
    let mut earlier: Vec<_> = by_line.into_iter().zip(by_name).map(|(line, name)| line.or(name)).collect();
    let unpaired: Vec<_> = (0..new.len()).filter(|index| earlier[*index].is_none()).collect();
    let mut doubtful = BTreeSet::from_iter(0..old.len());
    let mut paired_shapes = BTreeSet::new();
    for (label, place) in new.iter().zip(&earlier) {
        if let Some(place) = place {
            doubtful.remove(place);
            paired_shapes.insert(label.shape());
        }
    }
    let old_names = BTreeSet::from_iter(old.iter().map(|label| label.before.as_slice()));
    let has_new_name = |index: &usize| new[*index].name().is_some_and(|name| !old_names.contains(name));
    if unpaired.iter().all(has_new_name) {
        let is_in_list = |index: &usize| paired_shapes.contains(&new[*index].shape());
        // As with the keys of a Secret, a new name gets a new value.
        if unpaired.iter().all(|index| is_in_list(index) && new[*index].before.len() == 1) {
            doubtful.clear();
        } else if let [index] = &unpaired[..]
            && doubtful.len() == 1
            && !is_in_list(index)
        {
            earlier[*index] = doubtful.pop_last();
        }
    } else if keeps_order(new_tokens, old_tokens) {
        for index in unpaired {
            earlier[index] = doubtful.take(&index);
        }
    }
    Pairing { earlier, doubtful: doubtful.into_iter().collect() }
}

/// Whether values came or went only at the end, or else no word has moved past a value.
fn keeps_order(new: &[&str], old: &[&str]) -> bool {
    let new: Vec<_> = new.split(is_gap).map(words).collect();
    let old: Vec<_> = old.split(is_gap).map(words).collect();
    if new.len() != old.len() {
        let shared = new.len().min(old.len()) - 1;
        let a = &new[shared];
        let b = &old[shared];
        // Otherwise the last words may name another entry, or one was put before the last.
        return new[..shared] == old[..shared] && (a.starts_with(b) || b.starts_with(a));
    }
    let mut came = BTreeSet::<&str>::new();
    let mut left = BTreeSet::<&str>::new();
    for (new, old) in new.into_iter().zip(old) {
        let new = BTreeSet::from_iter(new);
        let old = BTreeSet::from_iter(old);
        came.extend(new.difference(&old).copied());
        left.extend(old.difference(&new).copied());
    }
    came.is_disjoint(&left)
}
