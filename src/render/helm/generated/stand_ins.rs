//! Replacing the template functions whose result differs at each call. The result is only compared, never applied.

use crate::render::helm::package::{Package, is_template};

/// Each is called with a list of the function's name and its arguments. A random text becomes tildes, which git hardly
/// ever puts next to one. All else carries a hash of its arguments.
const HELPERS: &str = r#"
{{- define "towline.standIn" -}}
{{- $name := first . -}}
{{- $json := toJson (rest .) -}}
{{- $hash := $json | sha256sum | trunc 16 -}}
{{- $class := ternary "derived" "salted" (or (contains "~~~" $json) (contains "fn5+" $json) (contains "_key_" $json)) -}}
{{- if eq $name "randBytes" -}}{{ repeat (div (add (last .) 2) 3 | mul 4 | int) "~" }}
{{- else if eq $name "shuffle" -}}{{ repeat (len (last .)) "~" }}
{{- else if hasPrefix "rand" $name -}}{{ repeat (int (last .)) "~" }}
{{- else if eq $name "htpasswd" -}}{{ index . 1 }}:_{{ $class }}_{{ $hash }}_
{{- else if eq $name "genPrivateKey" -}}{{ printf "_key_%s_\n" $hash }}
{{- else if eq $name "buildCustomCert" -}}{{ dict "Cert" (index . 1 | b64dec) "Key" (last . | b64dec) | toJson }}
{{- else if hasPrefix "gen" $name -}}
{{- $issuer := regexFindAll "_cert_[0-9a-f]{16}" $json -1 | join "" -}}
{{- dict "Cert" (printf "_cert_%s%s_\n" $hash $issuer) "Key" (printf "_key_%s_\n" $hash) | toJson }}
{{- else -}}_{{ $class }}_{{ $hash }}_
{{- end -}}
{{- end -}}
"#;
const HELPERS_FILE: &str = "templates/_towline-stand-ins.tpl";

const TIME: &str = "2001-02-03T04:05:06Z";
/// Differs from `TIME` in each part.
const LATER_TIME: &str = "2012-07-19T17:38:49Z";

const TEXT: &str = r#" | include "towline.standIn""#;
const CERTIFICATE: &str = r#" | include "towline.standIn" | fromJson"#;

/// What takes the place of a function's name, and what follows its arguments.
fn replacement(name: &str) -> Option<(String, &'static str)> {
    let listed = || format!("list \"{name}\"");
    Some(match name {
        "randAlphaNum" | "randAlpha" | "randNumeric" | "randAscii" | "randBytes" | "shuffle" => (listed(), TEXT),
        "htpasswd" | "bcrypt" | "encryptAES" | "genPrivateKey" => (listed(), TEXT),
        "genCA" | "genCAWithKey" | "genSelfSignedCert" | "genSelfSignedCertWithKey" => (listed(), CERTIFICATE),
        "genSignedCert" | "genSignedCertWithKey" | "buildCustomCert" => (listed(), CERTIFICATE),
        // The upper bound is never the real result.
        "randInt" => ("list".into(), " | last"),
        "uuidv4" => (r#"(repeat 36 "~")"#.into(), ""),
        "now" => (format!(r#"(toDate "2006-01-02T15:04:05Z07:00" "{TIME}")"#), ""),
        _ => return None,
    })
}

/// Which of those functions some text calls.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(in crate::render::helm) struct Generators {
    pub any: bool,
    pub time: bool,
}

impl Generators {
    pub fn in_text(text: &str) -> Self {
        rewrite(text).1
    }
}

/// The chart for the probe, and what its templates call.
pub(in crate::render::helm) fn with_stand_ins(package: &Package) -> (Package, Generators) {
    let mut probe = package.clone();
    let mut all = Generators::default();
    for (path, text) in package.texts().filter(|(path, _)| is_template(path)) {
        let (rewritten, called) = rewrite(text);
        all.any |= called.any;
        all.time |= called.time;
        probe.files.insert(path.into(), rewritten.into());
    }
    probe.files.insert(HELPERS_FILE.into(), HELPERS.into());
    (probe, all)
}

/// The chart for a probe in which nothing but the time differs.
pub(in crate::render::helm) fn at_later_time(probe: &Package) -> Package {
    let mut later = probe.clone();
    for (path, text) in probe.texts().filter(|(path, text)| is_template(path) && text.contains(TIME)) {
        later.files.insert(path.into(), text.replace(TIME, LATER_TIME).into());
    }
    later
}

fn rewrite(text: &str) -> (String, Generators) {
    let mut rewritten = String::with_capacity(text.len());
    let mut called = Generators::default();
    let mut rest = text;
    while let Some(start) = rest.find("{{") {
        rewritten += &rest[..start];
        rest = rewrite_action(&rest[start..], &mut rewritten, &mut called);
    }
    (rewritten + rest, called)
}

/// Takes one `{{ … }}` from the start of `rest`, and gives what follows it. It only has to find names, and where the
/// command around each ends. Helm reports whatever is malformed.
fn rewrite_action<'a>(mut rest: &'a str, rewritten: &mut String, called: &mut Generators) -> &'a str {
    // For each open parenthesis, and the action itself: what is to follow the command that is being read.
    let mut endings = vec![""];
    while !rest.is_empty() {
        let token = &rest[..token_length(rest)];
        rest = &rest[token.len()..];
        if matches!(token, "|" | ")" | "}}" | "-}}")
            && let Some(ending) = endings.last_mut().filter(|ending| !ending.is_empty())
        {
            *rewritten += std::mem::take(ending);
            rewritten.push(' ');
        }
        match replacement(token) {
            Some((start, ending)) => {
                called.any |= token != "buildCustomCert";
                called.time |= token == "now";
                *rewritten += &start;
                if !ending.is_empty()
                    && let Some(last) = endings.last_mut()
                {
                    *last = ending;
                }
            }
            None => *rewritten += token,
        }
        match token {
            "(" => endings.push(""),
            ")" => drop(endings.pop()),
            "}}" | "-}}" => break,
            _ => {}
        }
    }
    rest
}

/// A string, a comment, a name with any `.` or `$` in it, a delimiter, or one character.
fn token_length(text: &str) -> usize {
    let is_name = |c: char| c.is_alphanumeric() || "_.$".contains(c);
    let first = text.chars().next().unwrap_or_default();
    match first {
        '"' | '\'' => {
            let mut is_escaped = false;
            for (at, letter) in text.char_indices().skip(1) {
                if letter == first && !is_escaped {
                    return at + 1;
                }
                is_escaped = letter == '\\' && !is_escaped;
            }
            text.len()
        }
        '`' => text[1..].find('`').map_or(text.len(), |at| at + 2),
        '/' if text.starts_with("/*") => text.find("*/").map_or(text.len(), |at| at + 2),
        '-' if text.starts_with("-}}") => 3,
        '}' if text.starts_with("}}") => 2,
        _ if is_name(first) => text.find(|c| !is_name(c)).unwrap_or(text.len()),
        _ => first.len_utf8(),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::fuzz::{mutated, seeded};

    #[test]
    fn only_calls_are_rewritten_and_each_to_the_end_of_its_command() {
        let include = r#"| include "towline.standIn""#;
        for (template, expected) in [
            ("{{ randAlpha 5 | lower }}", format!(r#"{{{{ list "randAlpha" 5  {include} | lower }}}}"#)),
            ("{{- f (bcrypt (g .a)) 1 -}}", format!(r#"{{{{- f (list "bcrypt" (g .a) {include} ) 1 -}}}}"#)),
            ("{{ 5 | randAlpha -}}", format!(r#"{{{{ 5 | list "randAlpha"  {include} -}}}}"#)),
        ] {
            assert_eq!(rewrite(template), (expected, Generators { any: true, time: false }));
        }
        let untouched = r#"now {{ .now $now "now \" }} now" `now` }} {{/* now }} */}} {{ "unended"#;
        assert_eq!(rewrite(untouched), (untouched.into(), Generators::default()));
    }

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn fuzz_a_template_that_calls_no_generator_is_unchanged(
            text in mutated(&[r#"now {{ .now "a \" }}" `now` 'é' }} {{/* now */}}"#, "{{- f (bcrypt .a) | now -}}"]),
        ) {
            let (rewritten, called) = rewrite(&text);
            prop_assert_eq!(rewritten != text, called.any);
        }
    }
}
