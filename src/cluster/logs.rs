//! The end of a container's log.

use std::time::Duration;

use http_body_util::BodyExt;

use super::{Api, ApiError};
use crate::sys::net::encode;

const MOST_LINES: usize = 500;
const MOST_BYTES: usize = 1 << 20;
const DEADLINE: Duration = Duration::from_secs(10);

/// `pod` is the Pod's URL path. With no `container`, the Pod must have only one.
pub(crate) async fn read_log(api: &Api, pod: &str, container: &str, is_previous: bool) -> Result<String, ApiError> {
    let limits = format!("tailLines={MOST_LINES}&limitBytes={MOST_BYTES}");
    let path = format!("{pod}/log?container={}&previous={is_previous}&{limits}", encode(container));
    let bytes = tokio::time::timeout(DEADLINE, read(api, &path)).await.map_err(|_| ApiError::timed_out(DEADLINE))??;
    Ok(whole_lines(&bytes))
}

async fn read(api: &Api, path: &str) -> Result<Vec<u8>, ApiError> {
    let request =
        http::Request::get(path).body(Vec::new().into()).map_err(|error| ApiError::unsent(error.to_string()))?;
    let (head, mut body) = api.client().send(request).await.map_err(|error| ApiError::of(&error))?.into_parts();
    let mut bytes = Vec::new();
    // It is the node that keeps to `limitBytes`, and a virtual one may not.
    while bytes.len() < MOST_BYTES
        && let Some(frame) = body.frame().await
    {
        if let Some(data) = frame.map_err(|error| ApiError::of(&error))?.data_ref() {
            bytes.extend_from_slice(data);
        }
    }
    if head.status.is_success() { Ok(bytes) } else { Err(api.note_error(ApiError::read(head.status.as_u16(), &bytes))) }
}

/// A line that the limit has cut is dropped, since the first half of a secret value would not be recognised.
fn whole_lines(bytes: &[u8]) -> String {
    let is_cut = bytes.len() >= MOST_BYTES;
    let text = String::from_utf8_lossy(&bytes[..bytes.len().min(MOST_BYTES)]);
    let mut lines: Vec<_> = text.split_inclusive('\n').collect();
    if is_cut {
        lines.pop();
        lines.push("[towline: the newer lines are left out, since the log is over 1 MiB here; use kubectl logs]\n");
    }
    lines[lines.len().saturating_sub(MOST_LINES)..].concat()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_long_log_keeps_its_last_lines_and_no_half_of_one() {
        let many: String = (0..600).map(|number| format!("{number}\n")).collect();
        assert!(whole_lines(many.as_bytes()).starts_with("100\n"));
        let cut = whole_lines(format!("first\n{}\n", "x".repeat(MOST_BYTES)).as_bytes());
        assert!(cut.starts_with("first\n[towline: the newer lines are left out"));
    }
}
