//! A message in each service's format. Nothing in it can mention, link or format.

use serde_json::{Value, json};

use super::message::Message;
use crate::model::{Service, names::clipped};

/// In bytes, and so safely within Slack's 3,000 characters of a section, and Discord's 2,000 of a message.
const SLACK_SECTION: usize = 2900;
const DISCORD_TITLE: usize = 400;
const DISCORD_DETAILS: usize = 1500;
const DISCORD_SUPPRESS_EMBEDS: u32 = 1 << 2;

/// `channel` is for Slack's `chat.postMessage`. `None` for Alertmanager, which takes alerts.
pub(super) fn of(service: Service, message: &Message, channel: &str) -> Option<Value> {
    let title = message.title();
    let details = message.details();
    Some(match service {
        Service::Slack => {
            let section = |text: &String| json!({"type": "section", "text": {"type": "plain_text", "text": clipped(&escaped(text), SLACK_SECTION), "emoji": false}});
            let blocks: Vec<_> = [&title, &details].into_iter().filter(|text| !text.is_empty()).map(section).collect();
            let mut payload =
                json!({"text": escaped(&title), "mrkdwn": false, "blocks": blocks, "unfurl_links": false});
            if !channel.is_empty() {
                payload["channel"] = channel.into();
            }
            payload
        }
        // Unlike a TextBlock, a TextRun has no Markdown.
        Service::Teams => {
            let line = |text: &str, weight: &str| json!({"type": "RichTextBlock", "inlines": [{"type": "TextRun", "text": text, "weight": weight}]});
            let lines = details.lines().filter(|text| !text.is_empty()).take(40).map(|text| line(text, "Default"));
            let body: Vec<_> = [line(&title, "Bolder")].into_iter().chain(lines).collect();
            let card = json!({"type": "AdaptiveCard", "version": "1.4", "body": body, "msteams": {"width": "Full"}});
            json!({"type": "message", "attachments": [{"contentType": "application/vnd.microsoft.card.adaptive", "content": card}]})
        }
        Service::Discord => {
            // Discord has no longer fence, so the text may have no backtick.
            let [title, details] = [title, details].map(|text| text.replace('`', "'"));
            let mut content = format!("`{}`", clipped(&title, DISCORD_TITLE));
            if !details.is_empty() {
                content += &format!("\n```\n{}\n```", clipped(&details, DISCORD_DETAILS));
            }
            json!({"content": content, "allowed_mentions": {"parse": []}, "flags": DISCORD_SUPPRESS_EMBEDS})
        }
        Service::Webhook => {
            let mut payload = json!(message);
            payload["message"] = title.into();
            payload["time"] = crate::record::now().to_string().into();
            payload["id"] = format!("{:032x}", fastrand::u128(..)).into();
            payload
        }
        Service::Alertmanager => return None,
    })
}

/// Slack's three control characters.
fn escaped(text: &str) -> String {
    text.replace('&', "&amp;").replace('<', "&lt;").replace('>', "&gt;")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::{
        model::EventKind,
        notify::{Commit, message::messages, news::News},
    };

    #[test]
    fn the_longest_message_fits_each_service_and_mentions_nobody() {
        let cause = "<!channel> <@U1> @everyone ``` [a](b) é\n".repeat(500);
        let news = |n| News {
            command: format!("towline approve {}", "a".repeat(253)),
            ..News::plain(
                EventKind::Held,
                &format!("prod.manifestsync.{}{n}", "a".repeat(200)).as_str().into(),
                "Held",
                &cause,
            )
        };
        let all: Vec<_> = (0..500).map(news).collect();
        let commit = Commit { revision: "a".repeat(40), author: "<!here>".into(), subject: "```".into() };
        let message = &messages(&Vec::from_iter(&all), &commit, &cause)[0];
        let payload = |service| of(service, message, "").unwrap();

        let slack = payload(Service::Slack);
        assert!(!slack.to_string().contains('<'));
        for block in slack["blocks"].as_array().unwrap() {
            assert!(block["text"]["text"].as_str().unwrap().chars().count() <= 3000);
        }
        let discord = payload(Service::Discord);
        let content = discord["content"].as_str().unwrap();
        assert!(content.encode_utf16().count() <= 2000 && content.matches('`').count() == 8, "{content}");
        assert_eq!(discord["allowed_mentions"], json!({"parse": []}));
        let teams = payload(Service::Teams).to_string();
        assert!(teams.encode_utf16().count() * 2 < 28_000 && !teams.contains("\"TextBlock\""));
    }
}
