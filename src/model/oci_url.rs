//! The tag or digest that ends an `oci://` URL.

use super::GitRef;

/// The URL without them, and what they name. A digest outranks a tag. An error never quotes the URL.
pub(super) fn split(url: &str) -> Result<(&str, GitRef), String> {
    let path_at = url.match_indices('/').nth(2).map_or(url.len(), |(at, _)| at);
    let path = &url[path_at..];
    let (name, digest) = path.split_once('@').map_or((path, None), |(name, digest)| (name, Some(digest)));
    let (name, tag) = name.split_once(':').map_or((name, None), |(name, tag)| (name, Some(tag)));
    if !name.chars().all(|c| c.is_ascii_alphanumeric() || "._-/".contains(c)) {
        return Err("the path of an oci:// URL may hold only letters, digits and . _ - /".into());
    }
    let is_tag = |tag: &str| {
        tag.starts_with(|c: char| c.is_ascii_alphanumeric() || c == '_')
            && tag.chars().all(|c| c.is_ascii_alphanumeric() || "._-+".contains(c))
    };
    let reference = match (digest, tag) {
        (Some(digest), _) if is_digest(digest) => GitRef::Commit(digest.into()),
        (Some(_), _) => return Err("after `@`, an oci:// URL takes sha256: and 64 hex digits".into()),
        (None, Some(tag)) if is_tag(tag) => GitRef::Named(tag.into()),
        (None, Some(_)) => return Err("a tag may hold only letters, digits and . _ - +".into()),
        (None, None) => GitRef::Head,
    };
    Ok((&url[..path_at + name.trim_end_matches('/').len()], reference))
}

pub(super) fn is_digest(text: &str) -> bool {
    let is_hex = |hex: &str| hex.len() == 64 && hex.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'));
    text.strip_prefix("sha256:").is_some_and(is_hex)
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::model::{
        RepoUrl,
        fuzz::{mutated, seeded},
    };

    proptest! {
        #![proptest_config(seeded())]

        #[test]
        fn fuzz_an_oci_url_reads_back_as_it_is_printed(
            text in mutated(&[
                "oci://h:5000/a/b:v1.2+c",
                "oci://[::1]/a/?semver=>=1.2 <3",
                &format!("oci://h/a:v1@sha256:{}", "ab".repeat(32)),
            ]),
        ) {
            let Ok(url) = text.parse::<RepoUrl>() else { return Ok(()) };
            prop_assert_eq!(url.to_string().parse::<RepoUrl>(), Ok(url.clone()));
            if text.starts_with("oci://") {
                prop_assert_eq!(split(url.location()), Ok((url.location(), GitRef::Head)));
            }
        }
    }
}
