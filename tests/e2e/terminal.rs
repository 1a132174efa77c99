//! What a person at a terminal sees.

use crate::harness::terminal::Terminal;
use crate::harness::*;

const RED: Option<u8> = Some(1);
const GREEN: Option<u8> = Some(2);

const DEPLOYMENT: &str = "apiVersion: apps/v1\nkind: Deployment\nmetadata: {name: web}\nspec:\n  \
    selector: {matchLabels: {app: web}}\n  \
    template: {metadata: {labels: {app: web}}, spec: {containers: [{name: web, image: web}]}}\n";

#[test]
fn a_long_sync_shows_a_bar_that_logs_do_not_garble_and_that_leaves_no_trace() {
    let w = World::new();
    w.repo.write("sync.yaml", manifest_sync("web", "app")).write("app/a.yaml", config_map("a", "1"));
    w.repo.write("app/web.yaml", DEPLOYMENT).commit();
    let stall = w.repo.stall();
    let terminal = Terminal::start(w.sourced(&["sync", "--wait"]), 200);
    terminal.wait_text("] fetching");
    drop(stall);
    terminal.wait_text("] 1/2 objects  ManifestSync/web: Deployment");
    crate::order::roll_out(&w, "web");
    let terminal = terminal.exits(0);

    let text = terminal.text();
    let (logs, summary) = text.split_once("\nRepoConfig ").unwrap();
    let is_whole = |line: &str| line.split(' ').next().unwrap().parse::<jiff::Timestamp>().is_ok();
    assert!(logs.lines().count() >= 2 && logs.lines().all(is_whole) && !text.contains("] "), "{text}");
    assert_contains(summary.lines().last().unwrap(), &["Synced in ", "1 document: 1 ready; objects: 2 applied."]);
    assert_eq!(terminal.colour_of("Synced in"), GREEN);
}

#[test]
fn no_bar_goes_to_a_file_or_among_json_logs_and_no_color_is_honoured() {
    let worlds = [(); 3].map(|()| crate::git::world());
    let _stalls = worlds.each_ref().map(|w| w.repo.stall());
    let sync = |world: usize, format, no_color| {
        let mut command = worlds[world].sourced(&["sync", "--timeout", "1500ms", "--log-format", format]);
        command.env("TERM", "xterm").env("NO_COLOR", no_color);
        command
    };
    let file = Process::spawn(&mut sync(0, "text", ""));
    let [json, plain] = [sync(1, "json", "1"), sync(2, "text", "1")].map(|sync| Terminal::start(sync, 200));
    file.wait().exits(1).says(&["Failed after"]).never_says("\x1b").never_says("\r");
    assert!(!json.exits(1).raw().contains('\x1b'));
    let plain = plain.exits(1).raw();
    let sets_style = |rest: &str| rest.trim_start_matches(|c: char| c.is_ascii_digit() || c == ';').starts_with('m');
    assert!(plain.contains("] ") && !plain.split("\x1b[").any(sets_style), "{plain:?}");
}

#[test]
fn status_fits_any_width_and_no_command_passes_on_control_characters() {
    let w = World::new();
    let path = r#""no\e]0;title\a\x9b2J\rsuch\u202e folder""#;
    w.repo.write("sync.yaml", manifest_sync("web", "app")).write("app/a.yaml", config_map("a", "1"));
    w.repo.write("bad.yaml", manifest_sync("bad", path)).commit();
    let [web, bad] = ["web", "bad"].map(|name| format!("{}.manifestsync.{name}", w.name));
    let on = |command, columns, code| {
        let terminal = Terminal::start(command, columns).exits(code);
        let raw = terminal.raw().replace("\r\n", "\n");
        assert!(
            !raw.contains("\x1b]") && !raw.contains(['\x07', '\u{9b}', '\u{202e}']) && !raw.contains("\rsuch"),
            "{raw:?}"
        );
        terminal
    };
    let sync = on(w.sourced(&["sync"]), 100, 1);
    assert_contains(&sync.text(), &["2 documents: 1 ready, 1 failed; objects: 1 applied."]);
    assert_eq!(sync.colour_of("Failed after"), RED);
    for (command, code) in [("validate", 1), ("render", 1), ("diff", 2)] {
        assert_contains(&on(w.sourced(&[command]), 100, code).text(), &["such"]);
    }
    assert_contains(&on(w.command(&["status", &bad, "-o", "json"]), 100, 0).raw(), &["such"]);
    assert_eq!(on(w.command(&["status", &bad]), 100, 0).colour_of("Synced=False"), RED);

    // The cluster is shared, so only this test's rows are known, and others' names may be long.
    for columns in [40, 80, 250] {
        let raw = on(w.command(&["status"]), columns, 0).raw();
        let text = console::strip_ansi_codes(&raw);
        let (before, after) = text.split_once(&bad).unwrap();
        assert!(before.contains(&web), "what fails comes last:\n{text}");
        assert_contains(after, &["bad.yaml:", "`towline status RECORD`"]);
        let fits = |line: &str| line.chars().count() <= columns.into() || !line.trim().contains(' ');
        assert!(text.lines().all(fits), "{columns} columns:\n{text}");
    }
}
