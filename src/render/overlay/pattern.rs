//! The patterns of `${NAME#PATTERN}`: Go's `path.Match`, with a `*` that also crosses `/`.

/// The lengths of the prefixes that the pattern matches, in rising order. A malformed pattern matches none.
pub(super) fn matching_prefixes(mut pattern: &[char], text: &[char]) -> Vec<usize> {
    let mut ends = vec![0];
    while let ([first, rest @ ..], Some(&shortest)) = (pattern, ends.first()) {
        pattern = rest;
        let accepted = match (first, rest) {
            ('*', _) => {
                ends = (shortest..=text.len()).collect();
                continue;
            }
            ('?', _) => Some((true, Vec::new())),
            ('[', _) => class(&mut pattern),
            ('\\', []) => None,
            ('\\', [letter, rest @ ..]) | (letter, rest) => {
                pattern = rest;
                Some((false, vec![(*letter, *letter)]))
            }
        };
        let Some((is_negated, ranges)) = accepted else { return Vec::new() };
        let accepts = |letter: &char| ranges.iter().any(|(low, high)| (low..=high).contains(&letter)) != is_negated;
        ends = ends.into_iter().filter(|end| text.get(*end).is_some_and(accepts)).map(|end| end + 1).collect();
    }
    ends
}

/// What follows a `[`: whether it is negated, and its ranges.
fn class(pattern: &mut &[char]) -> Option<(bool, Vec<(char, char)>)> {
    let is_negated = take(pattern, '^');
    let mut ranges = Vec::new();
    while ranges.is_empty() || !take(pattern, ']') {
        let low = member(pattern)?;
        ranges.push((low, if take(pattern, '-') { member(pattern)? } else { low }));
    }
    Some((is_negated, ranges))
}

fn take(pattern: &mut &[char], letter: char) -> bool {
    let Some(rest) = pattern.strip_prefix(&[letter]) else { return false };
    *pattern = rest;
    true
}

fn member(pattern: &mut &[char]) -> Option<char> {
    match *pattern {
        [] | ['-' | ']', ..] => None,
        ['\\', letter, rest @ ..] | [letter, rest @ ..] => {
            *pattern = rest;
            Some(*letter)
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::fuzz::{matches_by_trial, mutated, seeded};

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn fuzz_stars_and_question_marks_match_as_a_trial_does(pattern in "[aé/*?]{0,5}", text in "[aé/]{0,6}") {
            let pattern = Vec::from_iter(pattern.chars());
            let text = Vec::from_iter(text.chars());
            let expected = Vec::from_iter((0..=text.len()).filter(|end| matches_by_trial(&pattern, &text[..*end])));
            prop_assert_eq!(matching_prefixes(&pattern, &text), expected);
        }

        #[test]
        fn fuzz_any_pattern_gives_rising_lengths_within_the_text(pattern in mutated(&["*[a-é]", r"[^\]-a]?\a*"])) {
            let lengths = matching_prefixes(&Vec::from_iter(pattern.chars()), &['é', ']', 'a', 'b']);
            prop_assert!(lengths.is_sorted_by(|a, b| a < b) && lengths.iter().all(|length| *length <= 4));
        }
    }
}
