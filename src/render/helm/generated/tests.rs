use serde_json::{Value, json};

use super::*;
use crate::{
    model::encode_base64,
    render::helm::manifests::{Manifest, parse},
};

fn manifests(data: &Value) -> Vec<Manifest> {
    let object = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}, "spec": data});
    parse(&[("c/templates/a.yaml", object.to_string())], "c").unwrap()
}

/// One revision: what is rendered, its probe, and what the revision before had.
fn revise(fresh: Value, probe: Value, before: Option<&(Value, Kept)>) -> Result<(Value, Kept), String> {
    let mut fresh = manifests(&fresh);
    let options =
        FindOptions { second_probe: None, calls_now: false, random_names: RandomNames::OnlyJobs, revision: "1".into() };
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
        let first = revise(with(old, "Abc123Def456"), with(old, "____________"), None).unwrap();
        for before in [&first, &(first.0.clone(), Kept::default())] {
            let (second, _) = revise(with(new, "Zyx987Wvu654"), with(new, "____________"), Some(before)).unwrap();
            assert_eq!(second, with(new, "Abc123Def456"), "{old} to {new}");
        }
    }
}

#[test]
fn any_printable_password_stays() {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut password = || (0..16).map(|_| rng.char(' '..='~')).collect::<String>();
    for _ in 0..2000 {
        let with = |host: &str, value: &str| json!({"alone": encode_base64(value), "line": format!("host: {host}\npassword: '{value}'\n")});
        let kept = password();
        let first = revise(with("old", &kept), with("old", &"_".repeat(16)), None).unwrap();
        let new = password();
        let second = revise(with("new", &new), with("new", &"_".repeat(16)), Some(&first));
        assert_eq!(second.map(|(value, _)| value), Ok(with("new", &kept)), "{kept:?} then {new:?}");
    }
}

#[test]
fn arguments_keep_their_own_values_when_others_come_between() {
    let first = revise(json!(["--a", "AAAAAA", "--b=BBBBBB"]), json!(["--a", "______", "--b=______"]), None).unwrap();
    let fresh = json!(["--new=NNNNNN", "--b=XXXXXX", "-v", "--a", "YYYYYY"]);
    let (second, _) =
        revise(fresh, json!(["--new=______", "--b=______", "-v", "--a", "______"]), Some(&first)).unwrap();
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
