//! Kubernetes' rules for names and labels, and help for a short or misspelt word.

use std::collections::BTreeMap;

use super::RecordName;

const MOST_CANDIDATES: usize = 10;

pub(crate) type Labels = BTreeMap<String, String>;

fn bounded(text: &str, most: usize, end: fn(&u8) -> bool, inner: &[u8]) -> bool {
    let bytes = text.as_bytes();
    bytes.len() <= most
        && bytes.first().is_some_and(end)
        && bytes.last().is_some_and(end)
        && bytes.iter().all(|b| end(b) || inner.contains(b))
}

fn lower(byte: &u8) -> bool {
    byte.is_ascii_lowercase() || byte.is_ascii_digit()
}

fn is_subdomain(text: &str) -> bool {
    text.len() <= 253 && text.split('.').all(|part| bounded(part, 253, lower, b"-"))
}

fn is_label_word(text: &str) -> bool {
    bounded(text, 63, u8::is_ascii_alphanumeric, b"-_.")
}

fn require(holds: bool, text: &str, rule: &str) -> Result<(), String> {
    if holds { Ok(()) } else { Err(format!("`{text}` {rule}, starting and ending with a letter or digit")) }
}

pub(crate) fn dns_label(text: &str) -> Result<(), String> {
    require(bounded(text, 63, lower, b"-"), text, "must be at most 63 lower-case letters, digits and '-'")
}

pub(crate) fn dns_subdomain(text: &str) -> Result<(), String> {
    require(is_subdomain(text), text, "must be at most 253 lower-case letters, digits, '-' and '.'")
}

pub(crate) fn document_name(text: &str) -> Result<(), String> {
    require(text.len() <= 63 && is_subdomain(text), text, "must be at most 63 lower-case letters, digits, '-' and '.'")
}

/// Helm's rule for the name of a release.
pub(crate) fn release_name(text: &str) -> Result<(), String> {
    match text.len() <= 53 && text.split('.').all(|part| dns_label(part).is_ok()) {
        true => Ok(()),
        false => {
            Err(format!("`{text}` cannot name a release, which takes up to 53 lowercase letters, digits, - and ."))
        }
    }
}

pub(crate) fn label_key(text: &str) -> Result<(), String> {
    let valid = match text.split_once('/') {
        Some((prefix, name)) => is_subdomain(prefix) && is_label_word(name),
        None => is_label_word(text),
    };
    require(valid, text, "must be an optional `domain/` and at most 63 letters, digits, '-', '_' and '.'")
}

pub(crate) fn label_value(text: &str) -> Result<(), String> {
    require(text.is_empty() || is_label_word(text), text, "must be at most 63 letters, digits, '-', '_' and '.'")
}

/// Whether a host, with or without its port, is loopback. Such a registry, and no other, may be spoken to without TLS.
pub(crate) fn is_loopback(address: &str) -> bool {
    let host = address.rsplit_once(':').filter(|(_, port)| port.parse::<u16>().is_ok()).map_or(address, |(h, _)| h);
    host == "localhost" || host.trim_matches(['[', ']']).parse::<std::net::IpAddr>().is_ok_and(|ip| ip.is_loopback())
}

/// The one of `known` that `word` is most likely a misspelling of, if any is near enough.
pub(crate) fn closest<'a>(word: &str, known: &[&'a str]) -> Option<&'a str> {
    let distance = |other: &str| strsim::osa_distance(&word.to_lowercase(), &other.to_lowercase());
    let plausible = |other: &&&str| {
        // A prefix that both have, such as `towline.dev/`, makes them no more alike.
        let mut prefixes = word.rmatch_indices(['/', '.']).map(|(at, _)| &word[..=at]);
        let shared = prefixes.find(|prefix| other.starts_with(prefix)).map_or(0, str::len);
        word.len() <= 100 && distance(other) <= ((word.len().max(other.len()) - shared) / 3).max(1)
    };
    known.iter().filter(plausible).min_by_key(|other| distance(other)).copied()
}

/// The way out of a misspelling: the nearest of `known`, else all of them.
pub(crate) fn suggest(word: &str, known: &[&str]) -> String {
    match closest(word, known) {
        Some(nearest) => format!("did you mean `{nearest}`?"),
        None if known.is_empty() => "remove it".into(),
        None => format!("use one of: {}", known.join(", ")),
    }
}

/// The one of the `known` record names that `word` stands for: that name, else the name that ends in those whole parts,
/// else the name that contains it. `ManifestSync/web` is read as `manifestsync.web`.
pub(crate) fn resolve<'a>(word: &str, known: &[&'a str]) -> Result<&'a str, String> {
    let part = word.to_lowercase().replace('/', ".");
    let ending = format!(".{part}");
    let matching = |test: &dyn Fn(&str) -> bool| known.iter().copied().filter(|name| test(name)).collect::<Vec<_>>();
    let mut found = matching(&|name| name == part);
    if found.is_empty() {
        found = matching(&|name| name.ends_with(&ending));
    }
    // A script that names a record which has gone must not act on `prod.manifestsync.web-api` in its place.
    let as_name = RecordName::from(part.as_str());
    let is_full_name = as_name.is_valid() || as_name == RecordName::of_repo_config(as_name.repo_config());
    if found.is_empty() && !part.is_empty() && !is_full_name {
        found = matching(&|name| name.contains(&part));
    }
    found.sort_unstable();
    found.dedup();
    match found[..] {
        [name] => Ok(name),
        [] => Err(format!("there is no record `{word}`; {}", nearest_record(&part, known))),
        _ => Err(format!("`{word}` is part of {} names; give one of: {}", found.len(), candidates(&found))),
    }
}

/// Whether `word` is the record's name, or whole parts at its end.
pub(crate) fn is_ending(word: &str, name: &str) -> bool {
    format!(".{name}").ends_with(&format!(".{}", word.to_lowercase().replace('/', ".")))
}

fn nearest_record(part: &str, known: &[&str]) -> String {
    let parts = part.split('.').count();
    let ending = |name: &str| name.rmatch_indices('.').nth(parts - 1).map_or(0, |(dot, _)| dot + 1);
    let endings: Vec<_> = known.iter().map(|name| &name[ending(name)..]).collect();
    match closest(part, &endings).and_then(|near| endings.iter().position(|it| *it == near)) {
        Some(index) => format!("did you mean `{}`?", known[index]),
        None if known.is_empty() => "there are none".into(),
        None => format!("give one of: {}", candidates(known)),
    }
}

fn candidates(names: &[&str]) -> String {
    let listed = names[..names.len().min(MOST_CANDIDATES)].join(", ");
    match names.len().saturating_sub(MOST_CANDIDATES) {
        0 => listed,
        more => format!("{listed}, and {more} more"),
    }
}

/// `1 object`, `2 objects`.
pub(crate) fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

/// At most `most` bytes, cut between characters.
pub(crate) fn clipped(text: &str, most: usize) -> String {
    if text.len() <= most {
        return text.into();
    }
    format!("{}...", &text[..text.floor_char_boundary(most.saturating_sub(3))])
}

/// Like `clipped`, but of the lines after the first it keeps only whole ones.
pub(crate) fn clipped_lines(text: &str, most: usize) -> String {
    match clipped(text, most) {
        short if text.len() <= most => short,
        short => short.rsplit_once('\n').map_or(short.clone(), |(whole, _)| format!("{whole}\n...")),
    }
}

/// A commit's id as people write it.
pub(crate) fn short_revision(revision: &str) -> String {
    if super::oci_url::is_digest(revision) {
        return revision[.."sha256:".len() + 7].into();
    }
    match revision.split_at_checked(40) {
        Some((commit, rest)) if commit.is_ascii() => format!("{}{rest}", &commit[..7]),
        _ => revision.into(),
    }
}

/// `NAMESPACE/NAME`.
pub(crate) fn service_account(account: &str) -> Result<(), String> {
    let (namespace, name) = account.split_once('/').ok_or("write it as NAMESPACE/NAME")?;
    dns_label(namespace).and(dns_subdomain(name))
}

/// The user that a cluster takes the account `NAMESPACE/NAME` for.
pub(crate) fn service_account_user(account: &str) -> String {
    format!("system:serviceaccount:{}", account.replace('/', ":"))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::fuzz::{mutated, seeded};

    #[test]
    fn names_follow_kubernetes() {
        assert!(dns_label("web-1").is_ok() && document_name("web.eu").is_ok() && label_key("a.io/B_c").is_ok());
        for bad in ["", "-a", "a.b", "A", &"a".repeat(64)] {
            assert!(dns_label(bad).is_err(), "{bad}");
        }
        assert!(label_key("a/b/c").is_err() && label_value("a b").is_err() && document_name("a..b").is_err());
    }

    #[test]
    fn a_record_is_named_by_its_ending_before_any_other_part() {
        let known = ["a.manifestsync.web", "a.manifestsync.web-api", "a.helmrelease.db.pg", "a.repoconfig"];
        for word in ["a.manifestsync.web", "web", "manifestsync.web", "ManifestSync/web"] {
            assert_eq!(resolve(word, &known), Ok(known[0]), "{word}");
        }
        assert_eq!((resolve("api", &known), resolve("HelmRelease/db/pg", &known)), (Ok(known[1]), Ok(known[2])));
        assert!(resolve("we", &known).unwrap_err().ends_with("one of: a.manifestsync.web, a.manifestsync.web-api"));
        assert!(resolve("wbe", &known).unwrap_err().ends_with("did you mean `a.manifestsync.web`?"));
        assert!(resolve("zzzzzz", &known).unwrap_err().ends_with("a.helmrelease.db.pg, a.repoconfig"));
        assert!(resolve("", &known[..1]).is_err());
    }

    #[test]
    fn a_full_name_never_stands_for_a_longer_one() {
        assert!(resolve("a.manifestsync.web", &["a.manifestsync.web-api", "ba.manifestsync.web"]).is_err());
        assert!(resolve("prod.repoconfig", &["preprod.repoconfig"]).is_err());
    }

    #[test]
    fn a_far_fetched_word_gets_no_suggestion() {
        for (word, other) in [("prune", "paused"), ("ref", "repo"), ("towline.dev/hook", "towline.dev/wave")] {
            assert_eq!(closest(word, &[other]), None, "{word}");
        }
        assert_eq!(closest("towline.dev/wvae", &["towline.dev/wave"]), Some("towline.dev/wave"));
    }

    #[test]
    fn a_near_miss_gets_the_right_word() {
        assert_eq!(suggest("sourcepath", &["selector", "sourcePath"]), "did you mean `sourcePath`?");
        assert_eq!(suggest("zzz", &["selector", "sourcePath"]), "use one of: selector, sourcePath");
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn fuzz_a_word_stands_only_for_a_record_that_holds_it_and_is_clipped_to_its_limit(
            word in mutated(&["ManifestSync/web", "a.helmrelease.db.pg", "api", &"ab".repeat(20)]),
            most in 3..20_usize,
        ) {
            let known = ["a.manifestsync.web", "a.manifestsync.web-api", "a.helmrelease.db.pg"];
            let part = word.to_lowercase().replace('/', ".");
            prop_assert!(resolve(&word, &known).ok().is_none_or(|name| name.contains(&part)));
            prop_assert!(clipped(&word, most).len() <= most && short_revision(&word).len() <= word.len());
        }
    }
}
