//! Tests of the product as a whole: its help, its manual, its layout and what releases have stored.

mod manual;
mod stored;

use clap::{CommandFactory, Parser};

use super::Cli;

#[test]
fn every_command_has_examples_that_parse() {
    let top = Cli::command();
    for command in top.get_subcommands().chain([&top]) {
        let help = command.get_after_help().map(ToString::to_string).unwrap_or_default().replace("\\\n", " ");
        let calls = help.lines().filter(|line| line.starts_with("  ")).filter_map(|line| line.split_once("towline "));
        let calls: Vec<_> = calls.filter_map(|(_, rest)| rest.split(['|', '>', ')', '#']).next()).collect();
        assert!(!calls.is_empty(), "{} has no examples", command.get_name());
        for call in calls {
            let words = ["towline"].into_iter().chain(call.split_whitespace().map(|word| word.trim_matches('\'')));
            Cli::try_parse_from(words).unwrap_or_else(|error| panic!("towline {call}: {error}"));
        }
    }
}
