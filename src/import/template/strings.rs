//! The functions on strings.

use std::collections::BTreeSet;

use gotmpl::Value::{self, Bool, Int, String as Text};

use super::{
    budget::{Budget, NODE, fits},
    values::{Called, list, map, printed, string, texts},
};

pub(super) const NAMES: &str = "upper lower title untitle trim trimAll trimall trimPrefix trimSuffix nospace trunc \
    abbrev substr repeat replace contains hasPrefix hasSuffix quote squote cat indent nindent plural split splitn \
    splitList join snakecase kebabcase camelcase base dir ext clean isAbs normalize slugify";

pub(super) fn call(name: &str, arguments: &[Value], _: &Budget) -> Called {
    let given = || arguments.iter().filter(|it| **it != Value::Nil).map(printed);
    let text = match (name, arguments) {
        ("upper", [Text(it)]) => it.to_uppercase(),
        ("lower", [Text(it)]) => it.to_lowercase(),
        ("title", [Text(it)]) => initials(it, |c| !c.is_alphanumeric() && c != '_', str::to_uppercase),
        ("untitle", [Text(it)]) => initials(it, char::is_whitespace, str::to_lowercase),
        ("trim", [Text(it)]) => it.trim().into(),
        ("trimAll" | "trimall", [Text(cut), Text(it)]) => {
            let cut = BTreeSet::from_iter(cut.chars());
            it.trim_matches(|c| cut.contains(&c)).into()
        }
        ("trimPrefix", [Text(start), Text(it)]) => it.strip_prefix(&**start).unwrap_or(it).into(),
        ("trimSuffix", [Text(end), Text(it)]) => it.strip_suffix(&**end).unwrap_or(it).into(),
        ("nospace", [Text(it)]) => it.split_whitespace().collect(),
        ("trunc", [Int(count), Text(it)]) if *count < 0 => bytes(it, (it.len() as i64).saturating_add(*count), -1),
        ("trunc", [Int(count), Text(it)]) => bytes(it, 0, *count),
        ("abbrev", [Int(width), Text(it)]) if *width < 4 || it.len() as i64 <= *width => it.to_string(),
        ("abbrev", [Int(width), Text(it)]) => bytes(it, 0, width - 3) + "...",
        ("substr", [Int(start), Int(end), Text(it)]) => bytes(it, *start, *end),
        ("repeat", [Int(count @ 0..), Text(it)]) => {
            fits(it.len().saturating_mul(*count as usize))?;
            it.repeat(*count as usize)
        }
        ("replace", [Text(old), Text(new), Text(it)]) => replace(it, old, new)?,
        ("contains", [Text(part), Text(it)]) => return Ok(Some(Bool(it.contains(&**part)))),
        ("hasPrefix", [Text(part), Text(it)]) => return Ok(Some(Bool(it.starts_with(&**part)))),
        ("hasSuffix", [Text(part), Text(it)]) => return Ok(Some(Bool(it.ends_with(&**part)))),
        ("isAbs", [Text(it)]) => return Ok(Some(Bool(it.starts_with('/')))),
        ("quote", _) => Vec::from_iter(given().map(|it| quoted(&it))).join(" "),
        ("squote", _) => Vec::from_iter(given().map(|it| format!("'{it}'"))).join(" "),
        ("cat", _) => Vec::from_iter(given()).join(" "),
        ("indent" | "nindent", [Int(width @ 0..), Text(it)]) => {
            fits(*width as usize)?;
            let indented = replace(&format!("\n{it}"), "\n", &format!("\n{}", " ".repeat(*width as usize)))?;
            indented[usize::from(name == "indent")..].into()
        }
        ("plural", [Text(one), Text(many), Int(count)]) => if *count == 1 { one } else { many }.to_string(),
        ("splitList", [Text(separator), Text(it)]) => return Ok(Some(list(split(it, separator, -1)?))),
        ("split", [Text(separator), Text(it)]) => return Ok(Some(numbered(split(it, separator, -1)?))),
        ("splitn", [Text(separator), Int(most), Text(it)]) => return Ok(Some(numbered(split(it, separator, *most)?))),
        ("join", [Text(separator), items]) => {
            let items = texts(items);
            fits(items.len().saturating_mul(separator.len()))?;
            items.join(separator)
        }
        ("snakecase", [Text(it)]) => words(it, '_'),
        ("kebabcase", [Text(it)]) => words(it, '-'),
        ("camelcase", [Text(it)]) => {
            let is_separator = |c| matches!(c, '_' | '-' | ' ');
            let calm = |word: &str| if word.contains(char::is_lowercase) { word.into() } else { word.to_lowercase() };
            it.split(is_separator).map(|word| initials(&calm(word), is_separator, str::to_uppercase)).collect()
        }
        ("base", [Text(it)]) if it.is_empty() => ".".into(),
        ("base", [Text(it)]) => it.rsplit('/').find(|name| !name.is_empty()).unwrap_or("/").into(),
        ("dir", [Text(it)]) => clean(it.rfind('/').map_or("", |at| &it[..=at])),
        ("ext", [Text(it)]) => it.rfind('.').map(|at| &it[at..]).filter(|end| !end.contains('/')).unwrap_or("").into(),
        ("clean", [Text(it)]) => clean(it),
        ("normalize", [Text(it)]) => normalize(it),
        ("slugify", [Text(it)]) => slug(it, 50, true),
        ("slugify", [Int(most @ 0..), Text(it)]) => slug(it, *most as usize, true),
        ("slugify", [Int(most @ 0..), Bool(keeps_words), Text(it)]) => slug(it, *most as usize, *keeps_words),
        _ => return Ok(None),
    };
    Ok(Some(string(text)))
}

/// Argo CD's form of a text that can be an object's name.
pub(in crate::import) fn normalize(text: &str) -> String {
    let allowed = |c: char| if c.is_ascii_alphanumeric() || c == '.' { c } else { '-' };
    text.to_lowercase().chars().map(allowed).take(253).collect::<String>().trim_matches(['-', '.']).into()
}

fn slug(text: &str, most: usize, keeps_words: bool) -> String {
    let name = normalize(text);
    let slug = Vec::from_iter(name.split(['-', '.']).filter(|word| !word.is_empty())).join("-");
    if most == 0 || slug.len() <= most {
        return slug;
    }
    let end = if keeps_words { slug[..=most].rfind('-') } else { None };
    slug[..end.unwrap_or(most)].trim_end_matches('-').into()
}

/// A negative `end` is the text's.
fn bytes(text: &str, start: i64, end: i64) -> String {
    let end = usize::try_from(end).map_or(text.len(), |end| end.min(text.len()));
    let start = usize::try_from(start).unwrap_or(0).min(end);
    String::from_utf8_lossy(&text.as_bytes()[start..end]).into()
}

fn replace(text: &str, old: &str, new: &str) -> Result<String, String> {
    fits(text.matches(old).count().saturating_mul(new.len()))?;
    Ok(text.replace(old, new))
}

fn split(text: &str, separator: &str, most: i64) -> Result<Vec<Value>, String> {
    fits(text.matches(separator).count() * NODE)?;
    if separator.is_empty() {
        return Ok(text.chars().map(|c| string(c.to_string())).collect());
    }
    Ok(text.splitn(usize::try_from(most).unwrap_or(usize::MAX), separator).map(string).collect())
}

fn numbered(parts: Vec<Value>) -> Value {
    map(parts.into_iter().enumerate().map(|(index, part)| (format!("_{index}").into(), part)).collect())
}

fn initials(text: &str, is_separator: fn(char) -> bool, change: fn(&str) -> String) -> String {
    let mut changed = String::new();
    for word in text.split_inclusive(is_separator) {
        let (first, rest) = word.split_at(word.chars().next().map_or(0, char::len_utf8));
        changed.extend([&change(first), rest]);
    }
    changed
}

fn words(text: &str, separator: char) -> String {
    let all = Vec::from_iter(text.chars());
    let mut joined = String::new();
    let mut is_in_amount = false;
    for (index, &c) in all.iter().enumerate() {
        let before = index.checked_sub(1).map(|index| all[index]).filter(|before| before.is_alphanumeric());
        let is_lower_next = all.get(index + 1).is_some_and(|next| next.is_lowercase());
        // A number with a unit, such as the `2m3s` of `wait2m3s`, is one word.
        let begins_amount = c.is_ascii_digit()
            && !is_in_amount
            && before.is_some_and(char::is_alphabetic)
            && all[index..].iter().find(|c| !c.is_ascii_digit()).is_some_and(|c| c.is_lowercase());
        is_in_amount = begins_amount || (is_in_amount && (c.is_ascii_digit() || c.is_lowercase()));
        if begins_amount || (c.is_uppercase() && before.is_some_and(|before| !before.is_uppercase() || is_lower_next)) {
            joined.push(separator);
        }
        if matches!(c, '_' | '-' | ' ') { joined.push(separator) } else { joined.extend(c.to_lowercase()) }
    }
    joined
}

fn quoted(text: &str) -> String {
    let mut quoted = String::from('"');
    for c in text.chars() {
        match c {
            '"' | '\\' | '\n' | '\r' | '\t' => quoted.extend(c.escape_default()),
            _ if c.is_ascii_control() => quoted.push_str(&format!("\\x{:02x}", u32::from(c))),
            _ if c.is_control() => quoted.push_str(&format!("\\u{:04x}", u32::from(c))),
            _ => quoted.push(c),
        }
    }
    quoted + "\""
}

fn clean(path: &str) -> String {
    let is_absolute = path.starts_with('/');
    let mut names = Vec::new();
    for name in path.split('/').filter(|name| !matches!(*name, "" | ".")) {
        if name == ".." && names.last().is_some_and(|last| *last != "..") {
            names.pop();
        } else if name != ".." || !is_absolute {
            names.push(name);
        }
    }
    match names.join("/") {
        joined if is_absolute => format!("/{joined}"),
        joined if joined.is_empty() => ".".into(),
        joined => joined,
    }
}
