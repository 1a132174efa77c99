//! The parsers that we wrote, on seeded random input: none may panic, and what one accepts must mean one thing.
//!
//! This file also makes the input for the tests that are beside their parsers, whose names start with `fuzz_`.

use std::time::Duration;

use proptest::{prelude::*, sample::Index, test_runner::RngSeed};
use serde_json::{Value, json};

use super::{
    Destination, Escapes, RepoList, RepoUrl, Scheme, jq_path::pointer_to, json::items, marks::Rules, parse_duration,
};
use crate::yaml;

/// `PROPTEST_CASES` and `PROPTEST_RNG_SEED` choose more input, and other input.
pub(crate) fn seeded() -> ProptestConfig {
    let usual = ProptestConfig::default();
    let rng_seed = if matches!(usual.rng_seed, RngSeed::Random) { RngSeed::Fixed(1) } else { usual.rng_seed };
    ProptestConfig { rng_seed, failure_persistence: None, ..usual }
}

/// What parsers trip over: wide characters, one that grows in lower case, and numbers at the ends of their types.
const ODD_TEXTS: &str = "¦é¦€¦😀¦İ¦\u{a0}¦\0¦\n¦ ¦\\¦\"¦/¦.¦*¦0¦-1¦4294967296¦\
    9223372036854775807¦-9223372036854775808¦18446744073709551616";

#[derive(Clone, Copy, Debug)]
struct Edit {
    kind: u8,
    at: Index,
    /// Chooses what is put in.
    from: Index,
    length: usize,
}

fn edits() -> impl Strategy<Value = Vec<Edit>> {
    let parts = (0..12_u8, any::<Index>(), any::<Index>(), 1..9_usize);
    prop::collection::vec(parts.prop_map(|(kind, at, from, length)| Edit { kind, at, from, length }), 0..4)
}

/// Pieces of `donor` bring the parser's own words to new places.
fn edit_text(text: &mut String, edit: Edit, donor: &str) {
    let piece = |whole: &str, start: Index| {
        let start = whole.floor_char_boundary(start.index(whole.len() + 1));
        start..whole.floor_char_boundary(start + edit.length)
    };
    let all_odd = Vec::from_iter(ODD_TEXTS.split('¦'));
    let odd = all_odd[edit.from.index(all_odd.len())];
    let borrowed = &donor[piece(donor, edit.from)];
    let range = piece(text.as_str(), edit.at);
    match edit.kind {
        0..3 => text.insert_str(range.start, odd),
        3 => text.replace_range(range, odd),
        4..7 => text.insert_str(range.start, borrowed),
        7 => text.replace_range(range, borrowed),
        8 | 9 => text.replace_range(range, ""),
        10 => text.truncate(range.start),
        _ => odd.clone_into(text),
    }
}

/// One of the seeds, with up to three edits.
pub(crate) fn mutated(seeds: &[&str]) -> BoxedStrategy<String> {
    let donor = seeds.concat();
    let seed = prop::sample::select(Vec::from_iter(seeds.iter().copied().map(String::from)));
    let mutate = move |(mut text, edits): (String, Vec<Edit>)| {
        for edit in edits {
            edit_text(&mut text, edit, &donor);
        }
        text
    };
    (seed, edits()).prop_map(mutate).boxed()
}

fn add_pointers(value: &Value, pointer: String, found: &mut Vec<String>) {
    for (key, inner) in value.as_object().into_iter().flatten() {
        add_pointers(inner, pointer_to(&pointer, key), found);
    }
    for (index, inner) in items(value).iter().enumerate() {
        add_pointers(inner, format!("{pointer}/{index}"), found);
    }
    found.push(pointer);
}

fn edit_value(value: &mut Value, edit: Edit, of_text: Edit) {
    let mut pointers = Vec::new();
    add_pointers(value, String::new(), &mut pointers);
    let other = value.pointer(&pointers[edit.from.index(pointers.len())]).unwrap().clone();
    let odd = json!([null, true, false, 0, -1, 0.5, i64::MAX, u64::MAX, "", "é", [], [null], {}, {"": 1}]);
    match (edit.kind, value.pointer_mut(&pointers[edit.at.index(pointers.len())]).unwrap()) {
        (0..6, Value::String(text)) => edit_text(text, of_text, &other.to_string()),
        (0..6, Value::Array(list)) if !list.is_empty() => list.push(list[edit.from.index(list.len())].clone()),
        (0..6, Value::Object(map)) if !map.is_empty() => {
            let mut key = map.keys().nth(edit.from.index(map.len())).unwrap().clone();
            let inner = map.remove(&key).unwrap();
            if edit.kind < 3 {
                edit_text(&mut key, of_text, &other.to_string());
                map.insert(key, inner);
            }
        }
        (6 | 7, node) => *node = other,
        (_, node) => *node = items(&odd)[edit.from.index(items(&odd).len())].clone(),
    }
}

/// One of the seeds, in which up to three parts are edited, removed, repeated, or of another type.
pub(crate) fn mutated_values(seeds: Vec<Value>) -> BoxedStrategy<Value> {
    let mutate = |(mut value, edits, of_texts): (Value, Vec<Edit>, Vec<Edit>)| {
        for (place, edit) in edits.into_iter().enumerate() {
            edit_value(&mut value, edit, of_texts.get(place).copied().unwrap_or(edit));
        }
        value
    };
    (prop::sample::select(seeds), edits(), edits()).prop_map(mutate).boxed()
}

/// `mutated_values` of the documents in these texts.
pub(crate) fn mutated_yaml(seeds: &[&str]) -> BoxedStrategy<Value> {
    let documents = seeds.iter().flat_map(|seed| yaml::read(seed.as_bytes()));
    mutated_values(documents.map(|document| document.unwrap().value).collect())
}

/// The paths and types of an archive's entries.
pub(crate) fn entries() -> BoxedStrategy<Vec<(String, tar::EntryType)>> {
    use tar::EntryType::{Directory, GNULongName, Link, Regular, Symlink, XHeader};
    let path = mutated(&["c/Chart.yaml", "./c/templates/a.yaml", "c/templates", "c/../a", "c\\a"]);
    let kind = prop::sample::select([vec![Regular; 15], vec![Directory, GNULongName, Link, Symlink, XHeader]].concat());
    prop::collection::vec((path.prop_map(|path| path.replace('\0', "")), kind), 0..4).boxed()
}

/// A `.tar.gz` in which each entry holds its own path, or links to it.
pub(crate) fn packed(entries: &[(String, tar::EntryType)]) -> Vec<u8> {
    let mut archive = tar::Builder::new(flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast()));
    for (path, kind) in entries {
        let mut header = tar::Header::new_gnu();
        header.as_old_mut().name[..path.len()].copy_from_slice(path.as_bytes());
        header.as_old_mut().linkname[..path.len()].copy_from_slice(path.as_bytes());
        header.set_entry_type(*kind);
        header.set_size(path.len() as u64);
        header.set_cksum();
        archive.append(&header, path.as_bytes()).unwrap();
    }
    archive.into_inner().unwrap().finish().unwrap()
}

/// What `*` and `?` mean, by trying every way.
pub(crate) fn matches_by_trial(pattern: &[char], text: &[char]) -> bool {
    match (pattern, text) {
        (['*', rest @ ..], _) => (0..=text.len()).any(|skipped| matches_by_trial(rest, &text[skipped..])),
        ([first, rest @ ..], [letter, after @ ..]) => {
            (*first == '?' || first == letter) && matches_by_trial(rest, after)
        }
        _ => pattern.is_empty() && text.is_empty(),
    }
}

/// Random text rarely gets past a parser's first step, so this is mostly made of the parser's own words.
fn text_of(words: &'static str) -> impl Strategy<Value = String> {
    let word = prop::sample::select(words.split('¦').map(String::from).collect::<Vec<_>>());
    prop::collection::vec(prop_oneof![12 => word, 1 => any::<char>().prop_map(String::from)], 0..10)
        .prop_map(|words| words.concat())
}

fn url() -> impl Strategy<Value = String> {
    let rest = text_of("a¦B¦/¦/¦.git¦..¦.¦%2e¦%41¦@¦:¦:443¦[::1]¦?ref=¦?sha=¦&¦+¦%¦#¦é¦ ¦refs/heads/");
    ("(https://h/|http://h|ssh://git@h/|git@h:|file:///|)", rest).prop_map(|(start, rest)| start + &rest)
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn a_duration_is_the_sum_of_its_parts(hours in 0..99_999_u64, minutes in 0..999_u64, millis in 1..99_999_u64) {
        let text = format!("{hours}h{minutes}m{}.{:03}s", millis / 1000, millis % 1000);
        prop_assert_eq!(parse_duration(&text), Ok(Duration::from_millis((hours * 60 + minutes) * 60_000 + millis)));
    }

    #[test]
    fn any_duration_is_refused_or_is_a_wait(text in text_of("0¦1¦9999999999¦.¦+¦-¦h¦m¦s¦ms¦µs¦ns¦e")) {
        let Ok(wait) = parse_duration(&text) else { return Ok(()) };
        prop_assert!(!wait.is_zero() && wait <= Duration::from_nanos(i64::MAX as u64));
    }

    #[test]
    fn a_url_reads_back_as_it_is_printed_and_leads_where_it_says(text in url()) {
        let Ok(url) = text.parse::<RepoUrl>() else { return Ok(()) };
        prop_assert_eq!(url.to_string().parse::<RepoUrl>(), Ok(url.clone()));
        prop_assert!(url.path().split('/').all(|name| name != ".."));
        if url.scheme() == Scheme::Https {
            let sent = url::Url::parse(url.location()).unwrap();
            prop_assert!(sent.username().is_empty() && sent.password().is_none());
            let is_listed = RepoList::new(&["https://h/a/*".into()]).unwrap().contains(&url);
            prop_assert!(!is_listed || (sent.host_str() == Some("h") && sent.path().trim_start_matches('/').starts_with("a/")));
        }
    }

    #[test]
    fn keeping_escapes_and_then_resolving_them_is_the_same_as_resolving(
        text in text_of("$¦${towline.¦$${towline.¦cluster.name}¦cluster.labels.¦site}¦}¦{¦x"),
    ) {
        let to = Destination { name: "edge".into(), labels: Some([("site".into(), "milan".into())].into()) };
        let expand = |mut value: Value, escapes| to.expand(&mut value, escapes).ok().map(|()| value);
        let twice = expand(json!(text), Escapes::Keep).and_then(|kept| expand(kept, Escapes::Resolve));
        prop_assert_eq!(twice, expand(json!(text), Escapes::Resolve));
    }

    #[test]
    fn a_pointer_that_is_accepted_names_the_field_that_it_spells(text in text_of("/¦/¦a¦0¦~¦~0¦~1¦,¦ ¦metadata¦name¦-")) {
        let Ok(rules) = Rules::read(&json!({"annotations": {"towline.dev/ignore": text}})) else { return Ok(()) };
        for pointer in rules.ignore {
            let keys = pointer.split('/').skip(1).map(|key| key.replace("~1", "/").replace("~0", "~"));
            let object = keys.collect::<Vec<_>>().into_iter().rev().fold(json!(1), |inner, key| json!({key: inner}));
            prop_assert_eq!(object.pointer(&pointer), Some(&json!(1)));
            prop_assert!(object["metadata"] != 1 && object["metadata"]["name"] != 1);
        }
    }

    #[test]
    fn any_yaml_is_refused_or_reads_back_as_it_is_written(
        text in text_of("0¦1¦0x¦0o¦0b¦_¦.¦e¦-¦+¦yes¦~¦<<¦: ¦- ¦\n¦  ¦[¦]¦{¦}¦, ¦\"¦'¦\\¦&a ¦*a¦!!int ¦!!binary ¦|¦>¦#¦---¦\t¦? "),
    ) {
        for document in yaml::read(text.as_bytes()).into_iter().flatten() {
            let again = yaml::read(yaml::write(&json!({"a": document.value})).as_bytes()).remove(0);
            prop_assert_eq!(&again.unwrap().value["a"], &document.value);
        }
    }

    #[test]
    fn any_text_survives_as_a_key_and_as_a_value(text in text_of("0¦1¦_¦.¦e¦-¦:¦ ¦\n¦\r¦yes¦null¦<<¦#¦\"¦'¦\\¦\u{85}¦\u{2028}")) {
        let value = json!({&text: [&text]});
        prop_assert_eq!(yaml::read(yaml::write(&value).as_bytes()).remove(0).unwrap().value, value);
    }
}
