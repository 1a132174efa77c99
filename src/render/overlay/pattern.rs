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
