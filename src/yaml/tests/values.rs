use serde_json::json;

use super::super::{Step, read, write};
use super::{generate, values};
use crate::model::Position;

fn at(line: u32, column: u32) -> Position {
    Position { line, column }
}

#[test]
fn plain_scalars_follow_yaml_1_1() {
    let read = values("[0644, yes, 'no', 1e3, 2.0, 123e4567, 1:30, {on: ~}]");
    assert_eq!(read, Ok(vec![json!([420, true, "no", 1000, 2, "123e4567", "1:30", {"true": null}])]));
}

#[test]
fn positions_are_in_the_file() {
    let text = "a: 1\r\n--- # c\r\n\r\nbase: &b {é: 1, p: 2}\r\nlist:\r\n- x\r\n- <<: *b\r\n  p:   3\r\n";
    let spans = read(text.as_bytes()).remove(1).unwrap().spans;
    let item = |key: &str| [Step::from("list"), 1.into(), key.into()];
    assert_eq!(spans.value(0, &[]), at(4, 1));
    assert_eq!(spans.key(0, &["base".into(), "p".into()]), at(4, 17));
    assert_eq!((spans.key(0, &item("p")), spans.value(0, &item("p"))), (at(8, 3), at(8, 8)));
    assert_eq!(spans.key(0, &item("é")), at(4, 11), "a merged key stands where it was written");
    assert_eq!((spans.key(0, &item("absent")), spans.value(0, &item("absent"))), (at(7, 3), at(7, 3)));
    assert_eq!(spans.value(0, &["base".into(), 0.into()]), spans.value(0, &["base".into()]));
}

#[test]
fn json_has_positions_too() {
    let spans = read(b"{}\n {\"a\": [1,\n  {\"b\": 2}]}").remove(1).unwrap().spans;
    let path = ["a".into(), 1.into(), "b".into()];
    assert_eq!((spans.value(0, &[]), spans.key(0, &path), spans.value(0, &path)), (at(2, 2), at(3, 4), at(3, 9)));
}

#[test]
fn the_layout_is_kubectls() {
    let value =
        json!({"z": [{"b": [[1]], "a": {}}], "on": "0644", "m": {"text": "a\n\n b\n", "star": "*", "arg": "--v=1"}});
    let text =
        "m:\n  arg: --v=1\n  star: '*'\n  text: |\n    a\n\n     b\n\"on\": \"0644\"\nz:\n- a: {}\n  b:\n  - - 1\n";
    assert_eq!(write(&value), text);
}

#[test]
fn any_value_survives_yaml_and_json() {
    let mut rng = generate::rng();
    for value in (0..3000).map(|_| generate::value(&mut rng, 3)).filter(|value| !value.is_null()) {
        assert_eq!(values(write(&value)), Ok(vec![value.clone()]), "{:?}", write(&value));
        let object = json!({"v": value});
        assert_eq!(values(format!("{object}{object:#}")), Ok(vec![object.clone(), object]));
    }
}

#[test]
fn damaged_input_never_panics_and_its_errors_point_into_the_file() {
    let mut rng = generate::rng();
    for _ in 0..10_000 {
        let mut text = match rng.u8(..3) {
            0 => generate::merges(&mut rng),
            1 => write(&generate::value(&mut rng, 3)),
            _ => format!("{{}}{{}}{:#}", generate::value(&mut rng, 3)),
        };
        let cut = text.floor_char_boundary(rng.usize(..=text.len()));
        let end = text.floor_char_boundary(cut + rng.usize(..3));
        text.replace_range(cut..end, &generate::awkward(&mut rng));
        let lines = text.split(['\n', '\r', '\u{85}']).count() as u32 + 1;
        for error in read(text.as_bytes()).into_iter().filter_map(Result::err) {
            assert!((1..=lines).contains(&error.position.line) && error.position.column > 0, "{error} in {text:?}");
        }
    }
}
