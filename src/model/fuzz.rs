//! The parsers that we wrote, on seeded random input: none may panic, and what one accepts must mean one thing.

use std::time::Duration;

use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::{Value, json};

use super::{Destination, Escapes, RepoList, RepoUrl, Scheme, marks::Rules, parse_duration};
use crate::yaml;

/// `PROPTEST_CASES` and `PROPTEST_RNG_SEED` choose more input, and other input.
pub(crate) fn seeded() -> ProptestConfig {
    let usual = ProptestConfig::default();
    let rng_seed = if matches!(usual.rng_seed, RngSeed::Random) { RngSeed::Fixed(1) } else { usual.rng_seed };
    ProptestConfig { rng_seed, failure_persistence: None, ..usual }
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
