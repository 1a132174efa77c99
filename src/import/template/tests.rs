use proptest::prelude::*;
use serde_json::json;

use super::*;
use crate::model::fuzz::{mutated, seeded};

fn fill_with(source: &str, secrets: &Secrets) -> Result<String, String> {
    let data = json!({"name": "My_App", "n": 3, "big": 1234567, "labels": {"a": "b"}, "m": {"x": [1, "y"]}});
    let data = Data::new(data.as_object().unwrap(), &[&["labels"]]);
    Engine::new(secrets).fill(source, &data, Missing::Zero).map_err(|failure| failure.message)
}

fn fill(source: &str) -> Result<String, String> {
    fill_with(source, &Secrets::default())
}

#[test]
fn templates_print_what_go_prints() {
    for (source, expected) in [
        (
            "{{ .name | normalize }} {{ .n }} {{ .big }} {{ .no }} {{ .m }}",
            "my-app 3 1.234567e+06 <no value> map[x:[1 y]]",
        ),
        (r#"[{{ index .labels "z" }}] {{ index .m "z" }} {{ index .m "x" 1 }}"#, "[] <no value> y"),
        ("[{{ .labels.z }}{{ $.labels.a }}] {{ .m.z }}", "[b] <no value>"),
        ("{{range 2}}{{if 0}}a{{else if 0}}b{{else if 1}}c{{end}}{{.}}{{if 0}}{{else if 1}}d{{end}}{{end}}", "c0dc1d"),
        (
            r#"{{ kebabcase "One2x a1B" }} {{ camelcase "a_b-c FOO" }} {{ slugify 5 false "feat/a" }}"#,
            "one-2x-a1-b ABCFoo feat",
        ),
        (r#"{{ .no | default "d" | upper | quote }} {{ dig "m" "z" "none" . }}"#, r#""D" none"#),
        (r#"{{ slugify 12 "feat/One.two_three" }} {{ slugify 6 false "feat/one" }}"#, "feat-one-two feat-o"),
        (r#"{{ printf "%s-%03d" (trunc -3 .name) (int .n) }} {{ add .n "4" }}"#, "App-003 7"),
        (
            r#"{{ $d := dict }}{{ range until 2 }}{{ $_ := set $d (toString .) . }}{{ end }}{{ toJson $d }}"#,
            r#"{"0":0,"1":1}"#,
        ),
        ("a:{{ toYaml .m | nindent 2 }}", "a:\n  x:\n  - 1\n  - \"y\""),
        (r#"{{ regexReplaceAll "(\\w+)-(\\d)" "ab-1" "${2}.$1" }} {{ (split "/" "a/b")._1 }}"#, "1.ab b"),
        (r#"{{ semverCompare ">=1.2" "v1.3" }} {{ (fromYaml "a: [b]").a | mustFirst }}"#, "true b"),
        (r#"{{ if and .no (fail "x") }}a{{ else if eq .name "x" "My_App" }}b{{ end }}"#, "b"),
        (r#"{{ define "a" }}<{{ . }}>{{ end }}{{ template "a" 1 }}{{ block "b" 2 }}{{ . }}{{ end }}"#, "<1>2"),
        (
            r#"{{ kebabcase "HTTPServerOne" }} {{ dir "a/b/../c/d" }} {{ adler32sum "Wikipedia" }}"#,
            "http-server-one a/c 300286872",
        ),
        (r#"{{ merge (dict "a" 1) (dict "a" 2 "b" 3) }} {{ list 1 1 2 | uniq | join "," }}"#, "map[a:1 b:3] 1,2"),
    ] {
        assert_eq!(fill(source).as_deref(), Ok(expected), "{source}");
    }
}

#[test]
fn what_cannot_be_had_is_refused_by_name_even_in_a_branch_that_is_not_taken() {
    for (source, expected) in [
        ("{{ if false }}{{ now }}{{ end }}", "`now` reads the environment"),
        ("{{ randAlpha 3 }}", "`randAlpha` reads"),
        ("{{ nope 1 }}", "no function `nope`"),
        ("{{ upper .no }}", "`upper`: it does not take (nil)"),
        (r#"{{ $_ := set .m "a" 1 }}"#, "only in a variable"),
    ] {
        assert!(fill(source).unwrap_err().contains(expected), "{source}");
    }
    let mut secrets = Secrets::default();
    secrets.add(b"hunter2");
    assert!(fill_with(r#"{{ upper "hunter2" }}"#, &secrets).unwrap_err().contains("changes a secret"));
}

#[test]
fn a_template_that_would_not_end_or_fit_is_an_error() {
    let doubling = |start: &str, step: &str| {
        format!("{{{{ $a := {start} }}}}{{{{ range 999 }}}}{{{{ $a = {step} }}}}{{{{ end }}}}")
    };
    for source in [
        "{{ range 99999 }}{{ range 99999 }}{{ end }}{{ end }}".to_owned(),
        r#"{{ define "a" }}{{ template "a" }}{{ end }}{{ template "a" }}"#.into(),
        r#"{{ define "a" }}{{ if lt . 60 }}{{ template "a" add1 . }}{{ template "a" add1 . }}{{ end }}{{ end }}{{ template "a" 0 }}"#.into(),
        r#"{{ repeat 9999999999999 "ab" }}"#.into(),
        "{{ until 9999999999999 }}".into(),
        r#"{{ indent 9999999999999 "a" }}"#.into(),
        r#"{{ printf "%99999d" 1 }}"#.into(),
        r#"{{ range 99999 }}{{ repeat 999 "a" }}{{ end }}"#.into(),
        r#"{{ replace "" (repeat 99999 "a") (repeat 99999 "b") }}"#.into(),
        doubling(r#""a""#, "print $a $a"),
        doubling("list 1", "concat $a $a"),
        doubling("list", "list $a $a"),
        doubling("list", "list $a"),
        format!("{{{{ {}1{} }}}}", "(".repeat(50_000), ")".repeat(50_000)),
        "{{ if 1 }}".repeat(20_000),
        format!("{{{{ if 0 }}}}{}{{{{ end }}}}", "{{else if 0}}".repeat(15_000)),
        format!("{{{{ with 0 }}}}{}{{{{ end }}}}", "{{else with 0}}".repeat(15_000)),
        r#"{{block "a" 1}}"#.repeat(15_000),
    ] {
        assert!(fill(&source).is_err(), "{source:.100}");
    }
}

#[test]
fn the_deepest_template_that_is_allowed_fits_the_stack() {
    let open = "(print ".repeat(95);
    let close = ")".repeat(95);
    let chain = "{{else if 0}}".repeat(99);
    let source = format!(
        r#"{{{{define "a"}}}}{{{{if 0}}}}{chain}{{{{else}}}}{{{{{open}1{close}}}}}{{{{template "a"}}}}{{{{end}}}}{{{{end}}}}{{{{template "a"}}}}"#
    );
    assert!(fill(&source).unwrap_err().contains("over 200 deep"));
}

#[test]
fn no_function_panics_on_odd_arguments() {
    let odd = [json!(null), json!("é/"), json!(""), json!([]), json!({"a": 1}), json!(true)];
    let mut odd = Vec::from_iter(odd.iter().map(values::from_json));
    odd.extend([0, 1, -1, i64::MAX, i64::MIN].map(gotmpl::Value::Int));
    let odd = &odd;
    for name in [strings::NAMES, collections::NAMES, conversions::NAMES, patterns::NAMES].join(" ").split(' ') {
        let mut is_known = false;
        for count in 0..=3 {
            for number in 0..odd.len().pow(count) {
                let arguments = (0..count).map(|place| odd[number / odd.len().pow(place) % odd.len()].clone());
                let result = Shared::new(Secrets::default()).call(name, &Vec::from_iter(arguments));
                is_known |= !result.is_err_and(|why| why.contains("does not take"));
            }
        }
        assert!(is_known, "{name}");
    }
}

fn function_names() -> Vec<&'static str> {
    let lists = [strings::NAMES, collections::NAMES, conversions::NAMES, patterns::NAMES];
    lists.into_iter().flat_map(|names| names.split(' ')).collect()
}

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn fuzz_a_template_gives_the_same_each_time_and_plain_text_stays(
        source in mutated(&[
            r#"{{ range $i, $e := .l }}{{ printf "%03d %q" $i $e | upper }}{{ else }}é{{ end }}"#,
            r#"{{- with $d := dict "a" 1 -}} {{ $_ := set $d "b" (slice "éa" 2) }}{{ toYaml $d }}{{ end }}"#,
            r#"{{ define "a" }}{{ if lt . 3 }}{{ template "a" add1 . }}{{ end }}{{ end }}{{ template "a" 0 }}"#,
            r#"{{ .labels.a | trunc -1 }}{{/* a */}}{{ range 2 }}{{ semverCompare "^1" "v1.2" }}{{ end }}"#,
        ]),
    ) {
        let data = json!({"l": [1, "é"], "labels": {"a": "bé"}});
        let data = Data::new(data.as_object().unwrap(), &[&["labels"]]);
        let filled = || {
            let engine = Engine::new(&Secrets::default());
            // With the whole budget, an endless loop would take seconds.
            engine.budget().spend(127 << 20).unwrap();
            engine.fill(&source, &data, Missing::Zero).map_err(|failure| failure.message)
        };
        let has_actions = source.contains("{{");
        prop_assert!(has_actions || filled().as_ref() == Ok(&source));
        prop_assert_eq!(filled(), filled());
    }

    #[test]
    fn fuzz_a_function_gives_the_same_each_time(
        name in prop::sample::select(function_names()),
        numbers in prop::collection::vec(prop_oneof![-3..12_i64, any::<i64>()], 0..3),
        texts in prop::collection::vec(mutated(&["My_App-2m3s/é.b", "^(a+)-(.)$", "v1.2-rc", "0x1F", "a: [b]"]), 0..4),
    ) {
        let numbers = Vec::from_iter(numbers.into_iter().map(gotmpl::Value::Int));
        let texts = Vec::from_iter(texts.iter().map(values::string));
        // Most functions take their numbers first, or take none.
        for arguments in [[numbers.as_slice(), texts.as_slice()].concat(), texts] {
            let call = || Shared::new(Secrets::default()).call(name, &arguments).map(|it| values::printed(&it));
            prop_assert_eq!(call(), call());
        }
    }

    #[test]
    fn fuzz_a_function_and_its_inverse_give_the_text_back(text in mutated(&["a/b <é> & [c]*"])) {
        let data = json!({"a": text});
        let data = Data::new(data.as_object().unwrap(), &[]);
        let source = r#"{{ b64enc .a | b64dec }}{{ toJson .a | fromJson }}{{ splitList "/" .a | join "/" }}"#;
        prop_assert_eq!(Engine::new(&Secrets::default()).fill(source, &data, Missing::Error).unwrap(), text.repeat(3));
    }
}
