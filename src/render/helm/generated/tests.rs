use proptest::prelude::*;
use serde_json::{Value, json};

use super::*;
use crate::{
    model::{
        encode_base64,
        fuzz::{mutated, seeded},
    },
    render::helm::manifests::{Manifest, parse},
};

fn manifests(data: &Value) -> Vec<Manifest> {
    let object = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}, "spec": data});
    parse(&[("c/templates/a.yaml", object.to_string())], "c").unwrap()
}

/// One revision: what is rendered, its probe, and what the revision before had.
fn revise(fresh: Value, probe: Value, before: Option<&(Value, Kept)>) -> Result<(Value, Kept), String> {
    let mut fresh = manifests(&fresh);
    let options = FindOptions {
        second_probe: None,
        later_probe: None,
        calls_now: false,
        random_names: RandomNames::OnlyJobs,
        revision: "1".into(),
    };
    let fields = Fields::find(&mut fresh, &mut manifests(&probe), &options).unwrap().unwrap();
    let mut earlier = Earlier::default();
    if let Some((old, kept)) = before {
        earlier.objects.insert(0, json!({"spec": old}));
        earlier.known = kept.values.clone();
    }
    let kept = keep(&fields, &mut fresh, &earlier, Mode::Upgrade).map_err(|diagnostic| diagnostic.message)?;
    Ok((fresh[0].value()["spec"].clone(), kept))
}

fn pem(body: &str, separator: &str) -> String {
    ["-----BEGIN CERTIFICATE-----", body, body, "-----END CERTIFICATE-----"].join(separator)
}

#[test]
fn a_value_stays_while_all_around_it_changes_with_or_without_notes() {
    for (old, new) in [
        ("host=old cookie=%", "host=new cookie=%"),
        ("cookie=% host=old", "cookie=%"),
        ("db://me:%@old", "db://you:%@new"),
        ("a: 1\nkey: \"p%\"\n", "b: 2\nc: 3\nkey: \"p%\"\nd: 4\n"),
    ] {
        let with = |text: &str, value: &str| json!({"plain": text.replace('%', value), "encoded": encode_base64(text.replace('%', value))});
        let first = revise(with(old, "Abc123Def456"), with(old, "~~~~~~~~~~~~"), None).unwrap();
        for before in [&first, &(first.0.clone(), Kept::default())] {
            let (second, _) = revise(with(new, "Zyx987Wvu654"), with(new, "~~~~~~~~~~~~"), Some(before)).unwrap();
            assert_eq!(second, with(new, "Abc123Def456"), "{old} to {new}");
        }
    }
}

#[test]
fn more_generated_values_than_the_limit_are_refused() {
    let revise_with = |count: usize| {
        let fresh = Value::from_iter((0..count).map(|number| format!("Abc{number:09}")));
        revise(fresh, json!(vec!["~~~~~~~~~~~~"; count]), None)
    };
    assert_eq!(revise_with(2_000).unwrap().1.values.len(), 2_000);
    let message = revise_with(2_001).err().unwrap();
    assert!(message.contains("spec[2000] is over the limit of 2,000 generated values"), "{message}");
}

#[test]
fn any_printable_password_stays() {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut password = || (0..16).map(|_| rng.char(' '..='~')).collect::<String>();
    for _ in 0..2000 {
        let with = |host: &str, value: &str| json!({"alone": encode_base64(value), "line": format!("host: {host}\npassword: '{value}'\n")});
        let kept = password();
        let first = revise(with("old", &kept), with("old", &"~".repeat(16)), None).unwrap();
        let new = password();
        let second = revise(with("new", &new), with("new", &"~".repeat(16)), Some(&first));
        assert_eq!(second.map(|(value, _)| value), Ok(with("new", &kept)), "{kept:?} then {new:?}");
    }
}

#[test]
fn arguments_keep_their_own_values_when_others_come_between() {
    let first = revise(json!(["--a", "AAAAAA", "--b=BBBBBB"]), json!(["--a", "~~~~~~", "--b=~~~~~~"]), None).unwrap();
    let fresh = json!(["--new=NNNNNN", "--b=XXXXXX", "-v", "--a", "YYYYYY"]);
    let (second, _) =
        revise(fresh, json!(["--new=~~~~~~", "--b=~~~~~~", "-v", "--a", "~~~~~~"]), Some(&first)).unwrap();
    assert_eq!(second, json!(["--new=NNNNNN", "--b=BBBBBB", "-v", "--a", "AAAAAA"]));
}

#[test]
fn a_certificate_is_copied_to_new_places_but_never_changed_or_signed_anew() {
    let ca = "_cert_0123456789abcdef_";
    let first = revise(json!({"ca": pem("OLD", "\n")}), json!({"ca": ca}), None).unwrap();
    let places = |plain: &str, indented: &str| json!({"ca": plain, "bundle": encode_base64(plain), "conf": format!("ca: |\n  {indented}\n")});
    let (second, _) = revise(places(&pem("NEW", "\n"), &pem("NEW", "\n  ")), places(ca, ca), Some(&first)).unwrap();
    assert_eq!(second, places(&pem("OLD", "\n"), &pem("OLD", "\n  ")));

    let changed = revise(json!({"ca": pem("NEW", "\n")}), json!({"ca": "_cert_ffffffffffffffff_"}), Some(&first));
    assert!(changed.err().unwrap().contains("ConfigMap/a spec.ca is generated from what git has changed"));
    let fresh = json!({"ca": pem("NEW", "\n"), "leaf": pem("LEAF", "\n")});
    let signed = revise(fresh, json!({"ca": ca, "leaf": format!("_cert_ffffffffffffffff{ca}")}), Some(&first));
    assert!(signed.err().unwrap().contains("spec.leaf is new"));
}

#[test]
fn a_salted_hash_follows_the_password_that_git_gives() {
    let first = revise(json!("me:$2a$10$old.hash"), json!("me:_salted_1111111111111111_"), None).unwrap();
    let next = |recipe: &str| revise(json!("me:$2a$10$new.hash"), json!(format!("me:_salted_{recipe}_")), Some(&first));
    assert_eq!(next("1111111111111111").unwrap().0, "me:$2a$10$old.hash");
    assert_eq!(next("2222222222222222").unwrap().0, "me:$2a$10$new.hash");
}

/// Each `%` in the texts is a random value: `AAAAAAAA`, `BBBBBBBB` and so on at first, and then from `NNNNNNNN` on.
fn after_change(old: &str, new: &str) -> Result<String, String> {
    let with = |text: &str, letters: &str| {
        let fill = |text: String, letter: char| text.replacen('%', &letter.to_string().repeat(8), 1);
        json!(letters.chars().fold(text.to_owned(), fill))
    };
    let first = revise(with(old, "ABC"), with(old, "~~~"), None).unwrap();
    let (second, _) = revise(with(new, "NOP"), with(new, "~~~"), Some(&first))?;
    let shorten = |text: String, letter: char| text.replace(&letter.to_string().repeat(8), &letter.to_string());
    Ok("ABCNOP".chars().fold(second.as_str().unwrap().to_owned(), shorten))
}

#[test]
fn what_git_gives_in_one_word_with_a_value_takes_effect() {
    for (old, new, expected) in [
        ("https://h/team_old/%", "https://h/team_new/%", "https://h/team_new/A"),
        ("team_old_%", "team_new_%", "team_new_A"),
        ("a-%", "a_%", "a_A"),
        ("~/old/%", "~/new/%", "~/new/A"),
        ("%/old/%", "%/new/%", "A/new/B"),
    ] {
        assert_eq!(after_change(old, new).as_deref(), Ok(expected));
    }
}

#[test]
fn a_password_never_moves_to_another_user() {
    for (old, new, expected) in [
        ("alice:%\nbob:%\n", "bob:%\nalice:%\n", "bob:B\nalice:A\n"),
        ("alice:%\nbob:%\n", "bob:%\ncarol:%\n", "bob:B\ncarol:O\n"),
        ("alice:%\nbob:%\n", "bob:%\n", "bob:B\n"),
        ("bob:%\n", "alice:%\nbob:%\n", "alice:N\nbob:A\n"),
        ("alice:%,bob:%", "bob:%,carol:%", "bob:B,carol:O"),
        ("db://me:%@old\nmq://me:%@old", "db://me:%@new\nmq://me:%@new", "db://me:A@new\nmq://me:B@new"),
        ("key: %\nhost: old\nkey: %", "key: %\nhost: new\nkey: %", "key: A\nhost: new\nkey: B"),
        ("- al\nkey: %\n", "- al\nkey: %\n- bo\nkey: %\n", "- al\nkey: A\n- bo\nkey: O\n"),
    ] {
        assert_eq!(after_change(old, new).as_deref(), Ok(expected));
    }
    for (old, new) in [
        ("alice:%\nbob:%\n", "carol:%\ndave:%\n"),
        ("- al\nkey: %\n- bo\nkey: %\n", "- bo\nkey: %\n- cy\nkey: %\n"),
        ("key: %\nuser: al\nkey: %\nuser: bo\n", "key: %\nuser: bo\n"),
    ] {
        assert!(after_change(old, new).unwrap_err().contains("cannot be found"), "{old} to {new}");
    }
}

#[test]
fn a_new_piece_of_a_password_is_cut_from_the_kept_one() {
    let first = revise(json!({"a": "Abc123Def456"}), json!({"a": "~~~~~~~~~~~~"}), None).unwrap();
    let fresh = json!({"a": "Zyx987Wvu654", "b": "Zyx98-x", "c": "Zyx", "d": "54"});
    let probe = json!({"a": "~~~~~~~~~~~~", "b": "~~~~~-x", "c": "~~~", "d": "~~"});
    let (second, _) = revise(fresh, probe, Some(&first)).unwrap();
    assert_eq!(second, json!({"a": "Abc123Def456", "b": "Abc12-x", "c": "Abc", "d": "56"}));
}

#[test]
fn a_password_stays_with_its_user_in_a_list_of_maps() {
    let users = |names: [&str; 2], passwords: [&str; 2]| {
        json!([0, 1].map(|index| json!({"user": names[index], "password": passwords[index]})))
    };
    let next = |names: [&str; 2], passwords: [&str; 2], before: Option<&(Value, Kept)>| {
        revise(users(names, passwords), users(names, ["~~~~~~"; 2]), before).unwrap()
    };
    let first = next(["al", "bo"], ["AAAAAA", "BBBBBB"], None);
    for (names, expected) in [
        (["bo", "al"], ["BBBBBB", "AAAAAA"]),
        (["cy", "al"], ["NNNNNN", "AAAAAA"]),
        (["alice", "bo"], ["AAAAAA", "BBBBBB"]),
    ] {
        assert_eq!(next(names, ["NNNNNN", "OOOOOO"], Some(&first)).0, users(names, expected));
    }
}

/// A search for an end from each start would take minutes.
#[test]
fn many_pem_blocks_with_no_end_are_ordinary_tokens() {
    let block = pem("A", "\n");
    let text = format!("{block}{}", "-----BEGIN ".repeat(100_000));
    let tokens = segments::tokens(&text);
    assert_eq!((tokens[0], tokens.len()), (block.as_str(), 700_001));
}

/// A pass over the text for each value would take minutes.
#[test]
fn many_values_with_one_label_are_paired_in_their_order() {
    let lines = |host: &'static str| ["key", ":", capture::GAP, "\n", host, "\n"].repeat(20_000);
    let pairing = labels::pair(&lines("new"), &lines("old"));
    assert!(pairing.earlier.into_iter().eq((0..20_000).map(Some)));
    assert!(pairing.doubtful.is_empty());
}

const TEXTS_WITH_HOLES: [&str; 4] = ["%", "db://me:%@host", "alice:%\nbob:%,carol:%\n", "key: \"p%\"\nca: |\n  %\n"];

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn fuzz_segments_make_up_their_text_and_each_hole_is_looked_for_once(
        text in mutated(&TEXTS_WITH_HOLES),
        earlier in mutated(&TEXTS_WITH_HOLES),
        value in mutated(&["Abc123Def456", "YWJjZA==", &pem("NEW", "\n  ")]),
        stand_in in mutated(&["~~~~~~~~~~~~", "_cert_0123456789abcdef_"]),
        (is_encoded, is_known) in any::<(bool, bool)>(),
    ) {
        let encoded = |text: String| if is_encoded { encode_base64(text) } else { text };
        let fresh = encoded(text.replace('%', &value));
        let found = segments::split(&fresh, &encoded(text.replace('%', &stand_in)));
        prop_assert_eq!(segments::fill(&found, &mut std::iter::empty()), fresh);
        let known = capture::Known::from_iter(is_known.then(|| (segments::canonical(&value), String::new())));
        let captured = capture::capture(&found, &encoded(earlier.replace('%', &value)), &known, true);
        prop_assert_eq!(captured.values.len(), segments::holes(&found).len());
    }
}
