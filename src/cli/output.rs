//! Results, on stdout.

use std::io::{ErrorKind, Write};

use serde_json::Value;

use super::{Exit, sanitize::is_terminal_control, screen::Screen};
pub(super) use crate::model::sanitize::one_line;
use crate::{
    action::held_objects,
    model::{StageStatus, names::counted},
    record::{HeldStatus, READY, State, Status},
};

/// A reader that has had enough, such as `head`, is no error.
pub(super) fn print(text: &str) -> Result<(), Exit> {
    match std::io::stdout().lock().write_all(text.as_bytes()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            Err(Exit::Failed(format!("cannot write the output: {error}")))
        }
        _ => Ok(()),
    }
}

/// The same value, with escapes for the controls that JSON itself would let through.
pub(super) fn json(value: &Value) -> String {
    let mut text = String::new();
    for c in format!("{value:#}\n").chars() {
        match is_terminal_control(c) {
            true => text += &format!("\\u{:04x}", u32::from(c)),
            false => text.push(c),
        }
    }
    text
}

/// The reason and the message of a record's Ready condition.
pub(super) fn ready_reason_and_message(status: &Status) -> (&str, &str) {
    match status.condition(READY) {
        Some(ready) => (&ready.reason, &ready.message),
        None => ("Unknown", ""),
    }
}

/// A line for each stage, and what the rollout waits for. Empty if the document has no stages.
pub(super) fn stages(status: &Status, depth: usize, screen: Screen) -> String {
    let mut text = String::new();
    let mut said = "";
    for stage in status.rollout.iter().flat_map(|rollout| &rollout.stages) {
        let StageStatus { name, state, clusters, updated, ready, message } = stage;
        let counts = format!("{updated} of {} updated, {ready} Ready", counted(*clusters, "cluster"));
        text += &screen.indented(&format!("{name}: {state:?}, {counts}"), depth);
        // All stages are halted for the same cause.
        if message != said {
            text += &screen.indented(message, depth + 4);
            said = message;
        }
    }
    text
}

/// The commands are never wrapped, so that they can be pasted.
pub(super) fn held(held: &HeldStatus, most: usize, depth: usize, screen: Screen) -> String {
    let lead = format!("Not deleting {}", counted(held.count, "object"));
    let why = screen.indented(&format!("{lead}.\n{}", held_objects(held, most, |_| true)), depth);
    let why = why.replacen(&lead, &screen.tint(State::Removed, &lead), 1);
    if held.command.is_empty() {
        return why;
    }
    let command = one_line(&held.command);
    let delete = screen.bold(&command);
    let keep = screen.bold(&format!("{command} --keep"));
    format!("{why}{0:depth$}To delete: {delete}\n{0:depth$}To leave running: {keep}\n", "")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn json_keeps_its_value_without_any_raw_control() {
        let value = serde_json::json!({"k\u{9b}": "\u{1b}[2J\u{7f}\u{9b}2J\u{202e}\t\\\u{85}é\n"});
        assert!(!json(&value).contains(is_terminal_control));
        assert_eq!(serde_json::from_str::<Value>(&json(&value)).unwrap(), value);
    }
}
