//! The words of a commit and its pull request.

use super::lastsync::LastSync;
use crate::model::names::clipped;

/// With these limits, a body stays under GitHub's 65,536 characters.
const MOST_IMAGES: usize = 50;
const LONGEST_QUOTE: usize = 400;

/// In a code span, where a repository's text can neither mention, link nor close anything.
fn quoted(text: &str) -> String {
    format!("`{}`", clipped(&text.replace(|c: char| c == '`' || c.is_control(), " "), LONGEST_QUOTE))
}

pub(super) fn title(name: &str, sync: &LastSync) -> String {
    let commit: String = sync.source_commit.chars().filter(char::is_ascii_alphanumeric).take(7).collect();
    format!("Hydrate {name} from {commit}")
}

/// `before` is what the destination branch has.
pub(super) fn body(path: &str, sync: &LastSync, before: Option<&LastSync>) -> String {
    let mut lines = vec![format!("towline rendered {} from commit {}.", quoted(path), quoted(&sync.source_commit))];
    lines.extend(sync.source_url.iter().map(|url| format!("\nSource: {}", quoted(url))));
    let old = |image| before.and_then(|before| before.pinned.get(image));
    let changed: Vec<_> = sync.pinned.iter().filter(|(image, new)| old(*image) != Some(new)).collect();
    lines.extend(changed.first().map(|_| "\nChanged images:".into()));
    lines.extend(changed.iter().take(MOST_IMAGES).map(|(image, new)| format!("- {}: {}", quoted(image), quoted(new))));
    lines.extend(changed.get(MOST_IMAGES).map(|_| format!("- and {} more", changed.len() - MOST_IMAGES)));
    lines.extend(
        sync.paused_until.map(|until| format!("\nThis is a takeover: other hydration waits until {until:.0}.")),
    );
    lines.join("\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn sync(pinned: &[(&str, &str)]) -> LastSync {
        let pinned = pinned.iter().map(|(image, new)| (image.to_string(), new.to_string())).collect();
        LastSync { source_commit: "abc".into(), pinned, ..LastSync::default() }
    }

    #[test]
    fn only_changed_images_are_named_and_a_repositorys_text_stays_text() {
        let before = sync(&[("a", "a@1"), ("b", "b@1")]);
        let after = sync(&[("a", "a@1"), ("b", "b@2")]);
        assert_eq!(
            body("x`\n\nFixes #1", &after, Some(&before)),
            "towline rendered `x   Fixes #1` from commit `abc`.\n\nChanged images:\n- `b`: `b@2`"
        );
    }
}
