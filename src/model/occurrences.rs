//! Finding many words in a text. A log may have 1 MiB, and a Pod's Secrets and ConfigMaps give 100,000 words to mask.

use std::{
    borrow::Borrow,
    collections::BTreeSet,
    ops::{Bound, Range},
};

/// Up to this many words, a pass over the text for each is the quicker way.
const FEW: usize = 256;

/// The parts of `text` that are words of at least `shortest` bytes.
pub(super) fn occurrences<T: Borrow<str> + Ord>(words: &BTreeSet<T>, shortest: usize, text: &str) -> Vec<Range<usize>> {
    let mut found = Vec::new();
    if words.len() <= FEW {
        for word in words.iter().map(T::borrow).filter(|word| word.len() >= shortest) {
            found.extend(text.match_indices(word).map(|(at, _)| at..at + word.len()));
        }
        return found;
    }
    let mut covered = 0;
    for (at, _) in text.char_indices() {
        if let Some(length) = longest_at_start(words, shortest, &text[at..])
            && at + length > covered
        {
            found.push(at.max(covered)..at + length);
            covered = at + length;
        }
    }
    found
}

/// The length of the longest word that `text` starts with.
fn longest_at_start<T: Borrow<str> + Ord>(words: &BTreeSet<T>, shortest: usize, mut text: &str) -> Option<usize> {
    while text.len() >= shortest {
        let before: &str = words.range::<str, _>((Bound::Unbounded, Bound::Included(text))).next_back()?.borrow();
        let shared = before.bytes().zip(text.bytes()).take_while(|(a, b)| a == b).count();
        if shared == before.len() {
            return (shared >= shortest).then_some(shared);
        }
        // A word that the text starts with sorts before this one, so it is a start of both.
        text = &text[..text.floor_char_boundary(shared)];
    }
    None
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::{
        Secrets,
        fuzz::{mutated, seeded},
    };

    fn with_others(count: usize, values: &[&str]) -> Secrets {
        let mut secrets = Secrets::default();
        for number in 0..count {
            secrets.add(format!("other-{number}-value").as_bytes());
        }
        for value in values {
            secrets.add(value.as_bytes());
        }
        secrets
    }

    #[test]
    fn a_text_is_masked_alike_among_few_values_and_among_many() {
        let values = ["abcdef", "abcdefaa", "defghi", "pass\u{e9}", "pass\u{e8}x", "ab", "hunter2secret"];
        let text = "ab abcdefghi abcdefb pass\u{e9} pass\u{ea} dXM6aHVudGVyMnNlY3JldA==";
        for count in [0, 300] {
            assert_eq!(with_others(count, &values).scrub(text), "ab *** ***b *** pass\u{ea} ***");
        }
    }

    /// A pass for each value would take minutes.
    #[test]
    fn a_long_log_is_masked_among_very_many_values() {
        let secrets = with_others(20_000, &["hunter2"]);
        let log = "the key is hunter2s, says other-7-value\n".repeat(5000);
        assert_eq!(secrets.scrub(&log), "the key is ***s, says ***\n".repeat(5000));
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn fuzz_among_many_words_every_byte_of_each_is_found(
            words in prop::collection::vec("[aéè]{1,4}", 0..5),
            text in "[aéè]{0,12}",
        ) {
            let mut expected = BTreeSet::new();
            for (at, _) in text.char_indices() {
                for word in words.iter().filter(|word| word.len() >= 2 && text[at..].starts_with(word.as_str())) {
                    expected.extend(at..at + word.len());
                }
            }
            let all = BTreeSet::from_iter((0..=FEW).map(|number| number.to_string()).chain(words));
            prop_assert_eq!(BTreeSet::from_iter(occurrences(&all, 2, &text).into_iter().flatten()), expected);
        }

        #[test]
        fn fuzz_a_secret_is_gone_from_any_text(
            secret in mutated(&["hunter2", "aHVudGVyMg==", "line one\n\"two\" ${towline.cluster.name}"]),
            around in mutated(&["the key is dXM6aHVudGVyMg==, "]),
        ) {
            let scrubbed = with_others(0, &[secret.as_str()]).scrub(&format!("{around}{secret}{around}"));
            prop_assert!(secret.len() < 4 || secret.contains('*') || !scrubbed.contains(&secret));
        }
    }
}
