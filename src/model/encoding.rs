//! Base64, as Secrets hold it.

use base64::{Engine, engine::general_purpose::STANDARD};

/// Decodes as Go does: line breaks are skipped, and spare bits are not checked.
pub(crate) fn decode_base64(text: &str) -> Option<Vec<u8>> {
    use base64::engine::{GeneralPurpose, general_purpose::PAD};
    GeneralPurpose::new(&base64::alphabet::STANDARD, PAD.with_decode_allow_trailing_bits(true))
        .decode(text.replace(['\r', '\n'], ""))
        .ok()
}

pub(crate) fn encode_base64(bytes: impl AsRef<[u8]>) -> String {
    STANDARD.encode(bytes)
}
