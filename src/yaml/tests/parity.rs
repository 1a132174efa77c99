//! Each input must give the same objects here and in kubectl, or be refused by both.

use serde_json::{Value, json};

use super::super::write;
use super::{generate, kubectl, values};

#[track_caller]
fn assert_parity(texts: impl IntoIterator<Item = String>) {
    assert_parity_of(texts.into_iter().enumerate().map(|(n, text)| kubectl::fill(&text, n).into_bytes()).collect());
}

#[track_caller]
fn assert_parity_of(files: Vec<Vec<u8>>) {
    let answers = kubectl::read(&files);
    assert!(answers.iter().flatten().flatten().count() >= files.len() / 3, "kubectl read too little to compare");
    let differences: Vec<_> = (files.iter().zip(answers))
        .filter_map(|(file, theirs)| {
            let ours = values(file).map(Value::from);
            let theirs = theirs.map(Value::from);
            let agree = match (&ours, &theirs) {
                (Ok(ours), Some(theirs)) => kubectl::same(ours, theirs),
                _ => ours.is_err() && theirs.is_none(),
            };
            let ours = ours.map_or_else(|error| error.to_string(), |value| value.to_string());
            (!agree)
                .then(|| format!("{:?}\n   ours: {ours}\nkubectl: {}", String::from_utf8_lossy(file), json!(theirs)))
        })
        .collect();
    assert!(
        differences.is_empty(),
        "{} differ:\n{}",
        differences.len(),
        differences[..differences.len().min(60)].join("\n")
    );
}

fn as_value_and_key(scalar: &str) -> [String; 2] {
    [format!("@HEAD\nv: {scalar}\n"), format!("@HEAD\nv:\n  {scalar}: 1\n")]
}

#[test]
fn known_scalars_read_as_in_kubectl() {
    let scalars = "yes no on off y n Y N Yes NO yEs tRuE 0644 0o644 0O644 0400 08 0089 1e3 1.0 -0.0 -0 1_000 1_000.5 1__0 \
        123e4567 1e-400 .inf -.inf .nan +.nan .5 .5_5 ._5 5. 0x1A4 4_20 True 0x10 -0x10 0X1F 0b-1 -0b11 0b+1 ~ null Null nULL = 1:30 << \
        2001-01-01 2001-12-14T21:59:43.10-05:00 9223372036854775807 9223372036854775808 -9223372036854775809 \
        18446744073709551616 1e18 1.2345678901234567e18 1e19 1e21 1e-7 1000000.0 0.00001 1e39 1.10 +1 ++1 - -- 100m é";
    assert_parity(scalars.split_whitespace().flat_map(as_value_and_key));
}

#[test]
fn tags_read_as_in_kubectl() {
    let tags =
        "! !foo !!str !!int !!float !!bool !!null !!binary !!timestamp !!merge !!map !!set !<tag:yaml.org,2002:int>";
    let nodes =
        ["", "''", "1", "'0644'", "1.5", "yes", "~", "aGk=", "aGk", "/+8A", "2001-1-2", "2001-13-01", "<<", "a"];
    let tagged = tags.split(' ').flat_map(|tag| nodes.map(|node| format!("{tag} {node}")));
    assert_parity(tagged.flat_map(|node| as_value_and_key(&node)));
}

#[test]
fn structures_read_as_in_kubectl() {
    let bodies = [
        // Anchors and merges.
        "a: &x 1\nb: &x 2\nc: *x",
        "a: &x k\n*x : 1",
        "a: &x [*x]",
        "a: *x",
        "a: &x\nb: *x",
        "a: &x [{b: 1}]\nc: {<<: *x}",
        "a: {<<: 1}",
        "a: {<<: }",
        "a: {<<: [[]]}",
        "a: {'<<': {b: 1}}",
        "a: &x <<\nb: {*x : {c: 1}}",
        "a: &x-y_1 1\nb: *x-y_1",
        "a: &x {b: 1}\nc: {p: 2, <<: *x, b: 3}",
        "a: &x {b: 1}\nc: [*x,*x]",
        "a: &x k\nb: {*x: 1}",
        "a: &x k\n*x: 1",
        // Keys.
        "? a\n: b",
        "? a",
        "? [a]\n: b",
        "{a: 1}: b",
        ": a",
        "a: {b, c}",
        "a: [b: c]",
        "a: {b:c}",
        "a: {\"b\":c}",
        "a: {b:}",
        "a: {b: }",
        "a: [b:]",
        "a: {b\n  :}",
        "a: [:b]",
        "a: &x.y 1",
        "a: [b :, c'd:, ?e]",
        "a: [é, 'é'#é\n, -]",
        r#"a: ["é\'\\", "\\'\'"]"#,
        "a: [http://x:1/y]",
        "a: :b",
        "a: ?b",
        "a : b",
        "a: b: c",
        "a: !!set {b, c}",
        // Flow collections and quotes that are indented too little for YAML 1.2.
        "a: [\nb,\nc\n]",
        "a:\n  b: [\n  c,\n]",
        "a:\n  b: {\n c: d\n}",
        "a: \"b\nc\"",
        "a:\n  b: 'c\n d'",
        "a:\n  b: \"c\n  d\"",
        "a:\n  - \"c\n\"",
        "a:\n  b: [c\n d]",
        "a: [b,]",
        "a: [,]",
        "a: [-]",
        "a: [-, b]",
        "a: [-v, --w]",
        "a: [b, # c\n  d]",
        "a: {b:[c]}",
        "a: [b",
        "a: 'b",
        "a: [b]c",
        "a: 'b' c",
        "a: [|]",
        "a: [>b]",
        // Comments and tabs.
        "a: b#c",
        "a: 'b'#c",
        "a: [b]#c",
        "a: |#c\n  b",
        "a: b\n  # c\n  d",
        "a:\tb",
        "a: b\t# c",
        "a:\n\tb: c",
        "a: [b,\n\tc]",
        "a: \"b\n\tc\"",
        "a: |\n\tb",
        "a: |\n  b\n\tc",
        "a: b\t",
        "a:\t1",
        "a:\t[b]",
        // Block scalars.
        "a: |",
        "a: |\nb: 1",
        "a: |+\n\n\nb: 1",
        "a: |\n\n",
        "a: >\n  b\n\n   c\n  d",
        "a:\n- |1\n  b",
        "a: |\n    \n  b",
        "a: |\n  b\n c",
        "a: |\n  b\n # c\nd: 1",
        "a: |\n  b\n  ",
        "a: |+\n  b\n  ",
        "a: | b",
        // Characters.
        r#"a: "\0\a\b\t\n\v\f\r\e\ \"\\\N\_\L\P\x41\u00e9\U0001F600""#,
        r#"a: "\q""#,
        r#"a: "\'""#,
        r#"a: "\ud83d""#,
        "a: '\u{1}'",
        "a: '\u{7f}'",
        "# \u{1b}",
        "a: b\0",
        "a: 'b\u{85}c'",
        "a: 'b\u{2028}c'",
        "a: 'b\u{feff}'",
        "a: b\u{a0}",
        "a: 1\rb: 2",
        "a: @b",
        "a: `b`",
        "a: %b",
        "a: {{ b }}",
        "a: b {{ c }}",
        "a: - b",
        "a: ,b",
        "a: ]",
    ];
    assert_parity(bodies.map(|body| format!("@HEAD\n{body}")));
}

#[test]
fn streams_and_json_read_as_in_kubectl() {
    let files = [
        "",
        "# c",
        "---",
        "@HEAD\n--- x\n",
        "@HEAD\n----\n@HEAD",
        "--- {@JSON}",
        "@HEAD\n---#c\n@HEAD",
        "%YAML 1.1\n---\n@HEAD",
        "@HEAD\n...\n",
        "@HEAD\n...\n# c\n---\n@HEAD",
        "@HEAD\nv: &x 1\n---\n@HEAD\nv: *x",
        "@HEAD\nv: 'a\n---\n'",
        "@HEAD\n---\n\u{feff}@HEAD",
        "~\n---\n@HEAD",
        "{@JSON}{@JSON} {@JSON}\n",
        "{@JSON}\nnull\n{@JSON}",
        "{@JSON}\n---\n@HEAD",
        "{@JSON} ---\n@HEAD",
        "{@JSON}\n{@JSON}\n---\n@HEAD",
        "{@JSON}\n@HEAD",
        "{@JSON, v: 0644}",
        "{@JSON,}",
        "{@JSON",
        "{@JSON}{@JSON}{",
        "\u{feff}\r\n\t{@JSON,\r\n\t\"v\":\t1}",
        "# c\n{@JSON, \"v\": 1e400}",
        "{@JSON, \"v\": 1e400}",
        r#"{@JSON, "v": [1.0, -0, 1e3, 1E+2, 0.1, 9223372036854775808, true, null, {}, []], "<<": {"on": "yes"}}"#,
        r#"{@JSON, "v": ["\ud83d\ude00", "\ud83d", "\ude00\ud83d\n", "\/\b\f\n\r\t\"\\\u0000", "a\\"]}"#,
        "{@JSON, \"v\": \"\u{7f}\u{85}\u{2028}\u{ffff}\"}",
    ];
    assert_parity(files.map(String::from));
}

#[test]
fn some_forms_that_kubectl_refuses_have_their_yaml_1_2_meaning() {
    let cases = [
        ("v: [c?d]", json!(["c?d"])),
        ("v:\n-\tb", json!(["b"])),
        ("v: b\n\t\n", json!("b")),
        ("v: |\n  \tb", json!("\tb\n")),
        (r#"v: "\/\ud83d\ude00""#, json!("/😀")),
        ("v: 1\n---\n...\n", json!(1)),
    ];
    let files: Vec<_> =
        (0..).zip(&cases).map(|(n, (text, _))| kubectl::fill(&format!("@HEAD\n{text}"), n).into()).collect();
    for ((file, theirs), (text, value)) in files.iter().zip(kubectl::read(&files)).zip(cases) {
        assert_eq!((&values(file).unwrap()[0]["v"], theirs), (&value, None), "{text:?}");
    }
}

#[test]
fn the_documented_refusals_are_of_forms_that_kubectl_reads() {
    let cases: [(&str, &[u8], Value); 9] = [
        ("@HEAD\nv: 1\nv: 2", b"", json!(2)),
        (r#"{@JSON, "v": 1, "v": 2}"#, b"", json!(2)),
        ("@HEAD\nv: 1\n...\nv: 2", b"", json!(1)),
        ("# c\n {@JSON, v: 1}\nv: 2", b"", json!(1)),
        ("@HEAD\nv: caf", b"\xe9", json!("caf\u{fffd}")),
        ("@HEAD\nv: 'a\u{2028} b'", b"", json!("a\u{2028}b")),
        ("@HEAD\nv: &b:c d", b"", json!(":c d")),
        ("@HEAD\nv: [!b, c]", b"", json!(["c"])),
        ("@HEAD\nv:\n|\n b", b"", json!("b\n")),
    ];
    let files: Vec<_> =
        (0..).zip(&cases).map(|(n, (text, end, _))| [kubectl::fill(text, n).as_bytes(), end].concat()).collect();
    for ((file, theirs), (text, _, value)) in files.iter().zip(kubectl::read(&files)).zip(cases) {
        assert!(values(file).is_err(), "{text:?}");
        assert_eq!(theirs.map(|objects| objects[0]["v"].clone()), Some(value), "{text:?}");
    }
}

#[test]
fn random_punctuation_never_means_something_else_than_in_kubectl() {
    let mut rng = generate::rng();
    let texts = (0..6000).map(|n| kubectl::fill(&format!("@HEAD\n{}", generate::punctuation(&mut rng)), n));
    let files: Vec<_> = texts.map(String::into_bytes).collect();
    let mut compared = 0;
    let mut differences = String::new();
    for (file, theirs) in files.iter().zip(kubectl::read(&files)) {
        if let (Ok(ours), Some(theirs)) = (values(file), theirs) {
            compared += 1;
            if ours != theirs {
                differences += &format!("{:?}: {} but {}\n", String::from_utf8_lossy(file), json!(ours), json!(theirs));
            }
        }
    }
    assert!(compared > 1000 && differences.is_empty(), "of {compared}:\n{differences}");
}

#[test]
fn utf16_reads_as_in_kubectl() {
    let encode = |number, unit: fn(u16) -> [u8; 2]| {
        kubectl::fill("\u{feff}@HEAD\r\nv: é😀\r\n---\r\n@HEAD", number).encode_utf16().flat_map(unit).collect()
    };
    assert_parity_of(vec![encode(0, u16::to_le_bytes), encode(1, u16::to_be_bytes)]);
}

#[test]
fn random_scalars_and_keys_read_as_in_kubectl() {
    let mut rng = generate::rng();
    assert_parity((0..2000).flat_map(|_| as_value_and_key(&generate::scalar(&mut rng))));
}

#[test]
fn random_scalars_of_several_lines_read_as_in_kubectl() {
    let mut rng = generate::rng();
    assert_parity((0..1000).map(|_| format!("@HEAD\n{}", generate::long_scalar(&mut rng))));
}

#[test]
fn random_merges_read_as_in_kubectl() {
    let mut rng = generate::rng();
    assert_parity((0..300).map(|_| format!("@HEAD\n{}", generate::merges(&mut rng))));
}

#[test]
fn random_separators_read_as_in_kubectl() {
    let mut rng = generate::rng();
    assert_parity((0..500).map(|_| generate::stream(&mut rng)));
}

#[test]
fn what_is_written_reads_back_the_same_here_and_in_kubectl() {
    let mut rng = generate::rng();
    let long_keys = json!({"k".repeat(2000): {"é".repeat(600): ["a"]}, "l".repeat(1000): "a\nb"});
    let samples = (0..2000).map(|_| generate::value(&mut rng, 3)).chain([long_keys]);
    let objects: Vec<_> = (samples.enumerate())
        .map(|(number, sample)| {
            let mut object = values(kubectl::fill("@HEAD", number)).unwrap().remove(0);
            object["v"] = sample;
            object
        })
        .collect();
    let files: Vec<_> = objects.iter().map(|object| write(object).into_bytes()).collect();
    for (object, file) in objects.into_iter().zip(&files) {
        assert_eq!(values(file), Ok(vec![object]), "{:?}", String::from_utf8_lossy(file));
    }
    assert_parity_of(files);
}
