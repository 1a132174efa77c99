//! The functions on lists and maps.

use gotmpl::Value::{self, Bool, Int, List, Map, Nil, String as Text};

use super::{
    budget::{Budget, NODE, fits},
    functions::Called,
    values::{Entries, list, map, printed, string, texts},
};

pub(super) const NAMES: &str = "list tuple first last rest initial append push prepend concat reverse uniq without \
    has compact chunk sortAlpha toStrings until untilStep dict get set unset hasKey pluck dig keys values pick omit \
    merge mergeOverwrite deepCopy deepEqual";

pub(super) fn call(name: &str, arguments: &[Value], budget: &Budget) -> Called {
    Ok(Some(match (name, arguments) {
        ("list" | "tuple", _) => list(arguments.iter().cloned()),
        ("first", [List(items)]) => items.first().cloned().unwrap_or(Nil),
        ("last", [List(items)]) => items.last().cloned().unwrap_or(Nil),
        ("rest", [List(items)]) => list(items.iter().skip(1).cloned()),
        ("initial", [List(items)]) => list(items.iter().take(items.len().saturating_sub(1)).cloned()),
        ("append" | "push", [List(items), item]) => list(items.iter().chain([item]).cloned()),
        ("prepend", [List(items), item]) => list([item].into_iter().chain(items.iter()).cloned()),
        ("concat", _) => {
            let mut all = Vec::new();
            for argument in arguments {
                let List(items) = argument else { return Ok(None) };
                all.extend(items.iter().cloned());
            }
            list(all)
        }
        ("reverse", [List(items)]) => list(items.iter().rev().cloned()),
        ("uniq", [all @ List(items)]) => {
            let mut kept = Vec::new();
            let size = budget.charge(all)?;
            for item in items.iter() {
                budget.spend(size / 4)?;
                if !kept.contains(item) {
                    kept.push(item.clone());
                }
            }
            list(kept)
        }
        ("without", [all @ List(items), unwanted @ ..]) => {
            budget.spend(budget.charge(all)?.saturating_mul(unwanted.len()))?;
            list(items.iter().filter(|item| !unwanted.contains(item)).cloned())
        }
        ("has", [item, List(items)]) => Bool(items.contains(item)),
        ("has", [_, Nil]) => Bool(false),
        ("compact", [List(items)]) => list(items.iter().filter(|item| item.is_truthy()).cloned()),
        ("chunk", [Int(size @ 1..), List(items)]) => list(items.chunks(*size as usize).map(|it| List(it.into()))),
        ("toStrings", [items]) => list(texts(items).into_iter().map(string)),
        ("sortAlpha", [items]) => {
            let mut items = texts(items);
            items.sort();
            list(items.into_iter().map(string))
        }
        ("until", [Int(end)]) => steps(0, *end, if *end < 0 { -1 } else { 1 })?,
        ("untilStep", [Int(start), Int(end), Int(step)]) => steps(*start, *end, *step)?,
        ("dict", _) => {
            let entry = |pair: &[Value]| (printed(&pair[0]).into(), pair.get(1).cloned().unwrap_or(string("")));
            map(arguments.chunks(2).map(entry).collect())
        }
        ("get", [Map(entries), Text(key)]) => entries.get(key).cloned().unwrap_or(string("")),
        ("get", [Nil, Text(_)]) => string(""),
        ("hasKey", [Map(entries), Text(key)]) => Bool(entries.contains_key(key)),
        ("hasKey", [Nil, Text(_)]) => Bool(false),
        ("set", [Map(entries), Text(key), value]) => {
            map(Entries::clone(entries).into_iter().chain([(key.clone(), value.clone())]).collect())
        }
        ("pick" | "omit" | "unset", [Map(entries), keys @ ..]) => {
            let keys = std::collections::BTreeSet::from_iter(keys.iter().filter_map(Value::as_str));
            let all = Entries::clone(entries).into_iter();
            map(all.filter(|(key, _)| keys.contains(&**key) == (name == "pick")).collect())
        }
        ("pick" | "omit" | "unset", [Nil, ..]) => map(Entries::new()),
        ("pluck", [Text(key), maps @ ..]) => list(maps.iter().filter_map(|it| it.field(key)).cloned()),
        ("dig", [keys @ .., default, within @ Map(_)]) if !keys.is_empty() => {
            let mut found = within;
            for key in keys {
                let (Map(entries), Text(key)) = (found, key) else { return Ok(None) };
                let Some(inner) = entries.get(key) else { return Ok(Some(default.clone())) };
                found = inner;
            }
            found.clone()
        }
        ("keys", _) => {
            let mut all = Vec::new();
            for argument in arguments.iter().filter(|it| **it != Nil) {
                let Map(entries) = argument else { return Ok(None) };
                all.extend(entries.keys().cloned().map(Text));
            }
            list(all)
        }
        ("values", [Map(entries)]) => list(entries.values().cloned()),
        ("merge" | "mergeOverwrite", [_, ..]) => {
            let mut merged = Entries::new();
            for argument in arguments.iter().filter(|it| **it != Nil) {
                let Map(entries) = argument else { return Ok(None) };
                merge(&mut merged, entries, name == "mergeOverwrite");
            }
            map(merged)
        }
        ("deepCopy", [it]) => it.clone(),
        ("deepEqual", [a, b]) => Bool(a == b),
        _ => return Ok(None),
    }))
}

fn steps(start: i64, end: i64, step: i64) -> Result<Value, String> {
    let mut numbers = Vec::new();
    let mut next = Some(start);
    while let Some(number) = next.filter(|number| (step > 0 && *number < end) || (step < 0 && *number > end)) {
        fits(numbers.len() * NODE)?;
        numbers.push(Int(number));
        next = number.checked_add(step);
    }
    Ok(list(numbers))
}

fn merge(into: &mut Entries, from: &Entries, overwrites: bool) {
    for (key, value) in from {
        match (into.get_mut(key), value) {
            (Some(Map(old)), Map(new)) => merge(std::sync::Arc::make_mut(old), new, overwrites),
            (Some(old), _) if old.is_truthy() && !overwrites => {}
            _ => drop(into.insert(key.clone(), value.clone())),
        }
    }
}
