//! Naming a render in a way that another process would too, and with no hash of a secret value.

use std::sync::Arc;

use crate::model::{Digest, Object, Release, Version};

/// `version` is of `objects`, and has its commits.
pub(super) fn version_id(
    version: &Version,
    objects: &[Arc<Object>],
    releases: &[Arc<Release>],
    yielded: &[Arc<Object>],
) -> String {
    let yielded = Version::of(yielded, "");
    let mut others = version.digest.clone();
    if !releases.is_empty() {
        // A chart's objects may differ at each render, and its mark has a digest without those parts.
        let is_of_release = |object: &Object| releases.iter().any(|release| release.id == object.rules.release);
        others = Version::of(&Vec::from_iter(objects.iter().filter(|it| !is_of_release(it)).cloned()), "").digest;
    }
    let mut parts = vec![&*others, &yielded.digest];
    parts.extend(releases.iter().flat_map(|release| [&*release.id, &release.mark.digest]));
    if yielded.has_secrets || version.has_secrets {
        parts.extend([&*version.commit, &version.source_commit]);
    }
    format!("{:016x}", Digest::of(parts).short())
}
