//! A preview as text, markdown or JSON.

use std::{collections::BTreeMap, time::Duration};

use serde_json::{Value, json};

use crate::{
    model::{Action, ClusterName, Difference, Digest, HOME, RecordName, names::clipped, sanitize::sanitize},
    reconcile::Preview,
    yaml,
};

/// GitHub refuses a comment of over 65,536 characters.
const LONGEST_MARKDOWN: usize = 60_000;
const LONGEST_PATCH: usize = 8_000;
const MOST_CLUSTERS: usize = 9;

type DiffEntry = (RecordName, ClusterName, Difference);

fn verb(action: Action) -> String {
    format!("{action:?}").to_lowercase()
}

fn patch(Difference { before, after, .. }: &Difference) -> String {
    let [before, after] = [before, after].map(|value| if value.is_null() { String::new() } else { yaml::write(value) });
    let diff = similar::TextDiff::configure().timeout(Duration::from_secs(2)).diff_lines(&before, &after);
    sanitize(&diff.unified_diff().context_radius(3).to_string())
}

fn title((_, cluster, Difference { id, action, .. }): &DiffEntry) -> String {
    let place = if &**cluster == HOME { String::new() } else { format!(" on {cluster}") };
    sanitize(&format!("{} {id}{place}", verb(*action)))
}

pub(super) fn summary(preview: &Preview) -> String {
    let mut counts = BTreeMap::<_, usize>::new();
    for (.., difference) in &preview.differences {
        *counts.entry(difference.action).or_default() += 1;
    }
    let count = |(action, count): (&Action, &usize)| match action {
        Action::Hold => format!("{count} held for approval"),
        _ => format!("{count} to {}", verb(*action)),
    };
    let mut text = match (counts.is_empty(), preview.errors.is_empty()) {
        (true, true) => "No differences.".into(),
        (true, false) => "No differences in what could be compared.".into(),
        (false, _) => format!("{}.", counts.iter().map(count).collect::<Vec<_>>().join(", ")),
    };
    text.extend(preview.paused.iter().map(|record| format!(" {record} is paused.")));
    text
}

/// A line for each generated value that stays as it is.
fn kept(preview: &Preview) -> String {
    let mut text = String::new();
    for (record, cluster, field) in &preview.kept {
        let place = if &**cluster == HOME { String::new() } else { format!(" on {cluster}") };
        text += &sanitize(&format!("keep the generated value of {field}{place} ({record})"));
        text.push('\n');
    }
    text
}

/// What the differences wait for. Clusters that wait for the same share a line.
fn waits(preview: &Preview) -> String {
    let mut alike = BTreeMap::<_, Vec<_>>::new();
    for ((record, cluster), why) in &preview.waits {
        alike.entry((record, why)).or_default().push(&**cluster);
    }
    let mut text = String::new();
    for ((record, why), clusters) in alike {
        let place = if clusters == [HOME] { String::new() } else { format!(" on {}", clusters.join(", ")) };
        text += &sanitize(&format!("{record} waits{place}: {}\n", why.replace('\n', "\n  ")));
    }
    text
}

pub(crate) fn text(preview: &Preview, in_colour: bool) -> String {
    let paint = |code: u8, line: &str| {
        if in_colour && code > 0 { format!("\x1b[{code}m{line}\x1b[0m\n") } else { format!("{line}\n") }
    };
    let mut text = String::new();
    for entry @ (record, _, difference) in &preview.differences {
        text += &paint(1, &format!("{} ({record})", title(entry)));
        text.extend(difference.note.iter().map(|note| paint(33, &format!("  {}", sanitize(note)))));
        let patch = patch(difference);
        let colour = |line: &str| {
            [("+", 32), ("-", 31), ("@", 36)]
                .iter()
                .find(|(mark, _)| line.starts_with(mark))
                .map_or(0, |(_, code)| *code)
        };
        text.extend(patch.lines().map(|line| paint(colour(line), line)));
        if !patch.is_empty() {
            text.push('\n');
        }
    }
    format!("{text}{}{}{}\n", kept(preview), waits(preview), summary(preview))
}

/// No line of `code` can end the block.
pub(super) fn fenced(language: &str, code: &str) -> String {
    // A longer fence would take the room that was counted for the text.
    let code = sanitize(code).replace("``````````", "`````'````");
    let fence = "`".repeat(code.split(|c| c != '`').map(str::len).max().unwrap_or(0).max(2) + 1);
    format!("{fence}{language}\n{}\n{fence}\n", code.trim_end())
}

/// Each difference once, with the further clusters that have the very same.
fn alike(preview: &Preview) -> Vec<(&DiffEntry, Vec<&ClusterName>)> {
    let mut entries: Vec<(&DiffEntry, Vec<_>)> = Vec::new();
    let mut places = BTreeMap::new();
    for entry @ (record, cluster, Difference { id, action, note, before, after }) in &preview.differences {
        let content = Digest::of([before.to_string(), after.to_string()]);
        let place = *places.entry((record, id, action, note, content)).or_insert(entries.len());
        match entries.get_mut(place) {
            Some((_, others)) => others.push(cluster),
            None => entries.push((entry, Vec::new())),
        }
    }
    entries
}

/// Everything from the repository stands in code blocks, where it cannot mention, link or format.
pub(crate) fn markdown(preview: &Preview) -> String {
    markdown_below(&format!("### towline diff\n\n{}\n", summary(preview)), preview)
}

pub(super) fn markdown_below(head: &str, preview: &Preview) -> String {
    let mut text = head.to_owned();
    if !preview.errors.is_empty() {
        text +=
            &format!("\n**Errors**\n\n{}", fenced("", &clipped(&sanitize(&preview.errors.join("\n")), LONGEST_PATCH)));
    }
    if !preview.waits.is_empty() {
        text += &format!("\n**Waiting**\n\n{}", fenced("", &clipped(&waits(preview), LONGEST_PATCH)));
    }
    if !preview.kept.is_empty() {
        text += &format!("\n{}", fenced("", &clipped(&kept(preview), LONGEST_PATCH)));
    }
    // What is lost comes first, so that it is never what gets cut.
    let mut entries = alike(preview);
    entries.sort_by_key(|((.., difference), _)| difference.action < Action::Recreate);
    let mut shown = 0;
    let mut block = String::new();
    for (entry @ (record, _, difference), others) in entries {
        let named: String = others.iter().take(MOST_CLUSTERS).map(|name| format!(", {name}")).collect();
        let more = others.len().checked_sub(MOST_CLUSTERS).filter(|more| *more > 0);
        let more = more.map_or(String::new(), |more| format!(" and {more} more"));
        let home = if !others.is_empty() && &*entry.1 == HOME { " on home" } else { "" };
        let note = difference.note.as_ref().map_or(String::new(), |note| format!(": {}", sanitize(note)));
        let mark = if difference.action < Action::Recreate { "#" } else { "!" };
        let part = format!(
            "{mark} {}{home}{named}{more} ({record}){note}\n{}\n",
            title(entry),
            clipped(&patch(difference), LONGEST_PATCH)
        );
        if text.len() + block.len() + part.len() > LONGEST_MARKDOWN {
            break;
        }
        shown += 1 + others.len();
        block += &part;
    }
    if shown > 0 {
        text += &format!("\n{}", fenced("diff", &block));
    }
    let left_out = preview.differences.len() - shown;
    if left_out > 0 {
        text += &format!("\n{left_out} more do not fit here; `towline diff` shows them.\n");
    }
    text
}

pub(crate) fn json(preview: &Preview) -> Value {
    let entry = |(record, cluster, difference @ Difference { id, action, note, before, after }): &DiffEntry| {
        json!({
            "record": record, "cluster": cluster, "action": action, "note": note,
            "group": id.kind.group(), "kind": id.kind.name(), "namespace": id.namespace, "name": id.name,
            "before": before, "after": after, "diff": patch(difference),
        })
    };
    let differences: Value = preview.differences.iter().map(entry).collect();
    let kept: Value = preview
        .kept
        .iter()
        .map(|(record, cluster, field)| json!({"record": record, "cluster": cluster, "field": field}))
        .collect();
    let waiting: Value = preview
        .waits
        .iter()
        .map(|((record, cluster), message)| json!({"record": record, "cluster": cluster, "message": message}))
        .collect();
    json!({
        "differences": differences, "kept": kept, "paused": preview.paused, "waiting": waiting, "errors": preview.errors,
    })
}
