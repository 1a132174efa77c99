//! Finding what an earlier text had where a new one has its holes.

use std::collections::{BTreeMap, BTreeSet};

use super::{
    labels,
    segments::{Hole, Segment, align, canonical, decode_text, holes, pem_length, tokens},
};

/// Stands for a hole among the tokens of a text. No token is empty.
pub(super) const GAP: &str = "";
/// A shorter value may be in a text by chance.
pub(super) const SHORTEST: usize = 4;

/// The values that are known to have been generated, each with its recipe. There are none for another tool's release.
pub(super) type Known = BTreeMap<String, String>;

#[derive(Debug, Default)]
pub(super) struct Captured {
    /// One for each hole.
    pub values: Vec<Option<String>>,
    /// A hole got nothing, while the earlier text may have a generated value that nothing took.
    pub is_doubtful: bool,
}

/// With `is_alone`, `old` is the one text that can have been in this place.
pub(super) fn capture(segments: &[Segment], old: &str, known: &Known, is_alone: bool) -> Captured {
    let old_tokens = old_tokens(old, known);
    let is_known = |token: &&str| known.contains_key(&canonical(token));
    let matcher = Matcher { known, has_known: old_tokens.iter().any(is_known) };
    let (texts, untaken) = match segments {
        [Segment::Hole(_)] if is_alone && !matcher.has_known && !old.is_empty() => {
            (vec![Some(old.to_owned())], Vec::new())
        }
        _ => match matcher.exactly(segments, old) {
            Some(texts) => (texts, Vec::new()),
            None => matcher.loosely(segments, &old_tokens),
        },
    };
    let mut captured = Captured::default();
    let variable = segments.iter().filter(|segment| !matches!(segment, Segment::Literal(_)));
    for (segment, text) in variable.zip(texts) {
        match (segment, text) {
            (Segment::Encoded(inner), Some(text)) => {
                let inner = capture(inner, &decode_text(&text).unwrap_or_default(), known, is_alone);
                captured.values.extend(inner.values);
                captured.is_doubtful |= inner.is_doubtful;
            }
            (_, Some(text)) => captured.values.push(Some(canonical(&text))),
            (segment, None) => {
                for hole in holes(std::slice::from_ref(segment)) {
                    let may_be_it =
                        |token: &&str| is_known(token) || (!matcher.has_known && token.len() >= hole.fresh.len());
                    captured.is_doubtful |= untaken.iter().any(may_be_it);
                    captured.values.push(None);
                }
            }
        }
    }
    captured
}

/// A known value is one token, whatever is in it or next to it.
fn old_tokens<'a>(old: &'a str, known: &Known) -> Vec<&'a str> {
    let mut found = Vec::new();
    for value in known.keys().filter(|value| value.len() >= SHORTEST) {
        found.extend(old.match_indices(value.as_str()).map(|(at, _)| at..at + value.len()));
    }
    found.sort_by_key(|range| (range.start, std::cmp::Reverse(range.end)));
    let mut all = Vec::new();
    let mut at = 0;
    for range in found {
        if range.start >= at {
            all.extend(tokens(&old[at..range.start]));
            at = range.end;
            all.push(&old[range]);
        }
    }
    all.extend(tokens(&old[at..]));
    all
}

struct Matcher<'a> {
    known: &'a Known,
    /// The earlier text has known values, so nothing else in it was generated.
    has_known: bool,
}

impl Matcher<'_> {
    fn fits(&self, segment: &Segment, text: &str) -> bool {
        match segment {
            Segment::Literal(_) => false,
            Segment::Encoded(_) => decode_text(text).is_some(),
            Segment::Hole(hole) => {
                self.known.contains_key(&canonical(text)) || (!self.has_known && looks_like(hole, text))
            }
        }
    }

    /// `None` unless all that git gives is unchanged.
    fn exactly(&self, segments: &[Segment], mut old: &str) -> Option<Vec<Option<String>>> {
        let mut texts = Vec::new();
        for (index, segment) in segments.iter().enumerate() {
            let next = match (segment, segments.get(index + 1)) {
                (Segment::Literal(literal), _) => {
                    old = old.strip_prefix(literal.as_str())?;
                    continue;
                }
                (_, Some(Segment::Literal(next))) => Some(next),
                _ => None,
            };
            let mut ends: Vec<_> =
                next.iter().flat_map(|next| old.match_indices(*next).map(|(at, _)| at).take(256)).collect();
            ends.push(old.len());
            let fitting = ends.iter().find(|end| self.fits(segment, &old[..**end]));
            // Git may have given the value before, at another length.
            let word = ends.first().filter(|end| {
                !self.has_known
                    && matches!(segment, Segment::Hole(_))
                    && segments.len() > 1
                    && tokens(&old[..**end]).len() == 1
            });
            let (text, rest) = old.split_at(*fitting.or(word)?);
            texts.push(Some(text.to_owned()));
            old = rest;
        }
        old.is_empty().then_some(texts)
    }

    /// As `loosely`, for a text with several values. A diff would hand one user's password to the next.
    fn by_labels<'a>(
        &self,
        new: &[&str],
        variable: &[&Segment],
        old: &[&'a str],
    ) -> Option<(Vec<Option<String>>, Vec<&'a str>)> {
        let literals: BTreeSet<_> = new.iter().copied().collect();
        let is_value = |token: &str| !literals.contains(token) && variable.iter().any(|it| self.fits(it, token));
        let values: Vec<_> = old.iter().copied().filter(|token| is_value(token)).collect();
        if values.is_empty() || values.len() + variable.len() <= 2 {
            return None;
        }
        let with_gaps: Vec<_> = old.iter().map(|token| if is_value(token) { GAP } else { *token }).collect();
        let pairing = labels::pair(new, &with_gaps);
        let distinct: BTreeSet<_> = values.iter().copied().collect();
        let mut untaken: Vec<_> =
            old.iter().copied().filter(|token| !literals.contains(token) && !distinct.contains(token)).collect();
        untaken.extend(pairing.doubtful.iter().map(|index| values[*index]));
        let mut texts = Vec::new();
        for (segment, index) in variable.iter().zip(pairing.earlier) {
            let value = index.map(|index| values[index]);
            texts.push(value.filter(|value| self.fits(segment, value)).map(String::from));
            untaken.extend(value.filter(|value| !self.fits(segment, value)));
        }
        Some((texts, untaken))
    }

    /// Also gives the earlier tokens that nothing explains.
    fn loosely<'a>(&self, segments: &[Segment], old: &[&'a str]) -> (Vec<Option<String>>, Vec<&'a str>) {
        let mut new = Vec::new();
        let mut variable = Vec::new();
        for segment in segments {
            match segment {
                Segment::Literal(literal) => new.extend(tokens(literal)),
                _ => {
                    new.push(GAP);
                    variable.push(segment);
                }
            }
        }
        if let Some(found) = self.by_labels(&new, &variable, old) {
            return found;
        }
        let mut texts = Vec::new();
        let mut untaken = Vec::new();
        let mut at = 0;
        for (new_run, old_run) in align(&new, old) {
            let mut candidates = &old[at..at + old_run.len()];
            at += old_run.len();
            if new_run == old_run {
                continue;
            }
            let joined = candidates.concat();
            let literals: Vec<_> = new_run.split(|token| *token == GAP).map(<[&str]>::concat).collect();
            if let [before, after] = &literals[..]
                && let Some(text) =
                    joined.strip_prefix(before.as_str()).and_then(|rest| rest.strip_suffix(after.as_str()))
                && self.fits(variable[texts.len()], text)
            {
                texts.push(Some(text.to_owned()));
                continue;
            }
            for _ in 1..literals.len() {
                let found = candidates.iter().position(|token| self.fits(variable[texts.len()], token));
                texts.push(found.map(|index| candidates[index].to_owned()));
                if let Some(index) = found {
                    untaken.extend(&candidates[..index]);
                    candidates = &candidates[index + 1..];
                }
            }
            untaken.extend(candidates);
        }
        (texts, untaken)
    }
}

fn looks_like(hole: &Hole, text: &str) -> bool {
    match pem_length(&hole.fresh) {
        Some(_) => pem_length(text) == Some(text.len()) && text.contains(" KEY-") == hole.fresh.contains(" KEY-"),
        None => text.len() == hole.fresh.len(),
    }
}
