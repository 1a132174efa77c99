//! Reading kubeconfig files, and saying what is wrong with one without quoting it: it holds credentials.

use std::path::Path;

use kube::config::{Kubeconfig, KubeconfigError, LoadDataError};
use serde_saphyr::Error;

use crate::{
    model::{Diagnostic, Position, explain},
    yaml,
};

const INVALID: &str = "this is not valid in a kubeconfig";

/// The first file to set a value wins, as in kubectl. An error starts with the file's path.
pub(super) fn read(paths: &[impl AsRef<Path>]) -> Result<Kubeconfig, Diagnostic> {
    let mut merged = Kubeconfig::default();
    for path in paths {
        let path = path.as_ref();
        merged = Kubeconfig::read_from(path)
            .and_then(|file| merged.merge(file))
            .map_err(|error| diagnostic(path, &error))?;
    }
    Ok(merged)
}

fn diagnostic(path: &Path, error: &KubeconfigError) -> Diagnostic {
    let name = path.display().to_string();
    match error {
        KubeconfigError::ReadConfig(cause, _) => Diagnostic::in_file(name, format!("it cannot be read: {cause}")),
        KubeconfigError::Parse(_) => match std::fs::read(path) {
            Ok(bytes) => parse_diagnostic(name, &bytes),
            Err(cause) => Diagnostic::in_file(name, format!("it cannot be read: {cause}")),
        },
        _ => Diagnostic::in_file(name, describe(error)),
    }
}

/// kube's error quotes the lines around the fault, and its type cannot be named here. So the text is parsed again.
fn parse_diagnostic(path: String, bytes: &[u8]) -> Diagnostic {
    let Err(error) = serde_saphyr::from_multiple::<Kubeconfig>(&String::from_utf8_lossy(bytes)) else {
        return Diagnostic::in_file(path, "it is not a valid kubeconfig; check it with `kubectl config view`");
    };
    let error = error.without_snippet();
    // The project's own reader quotes nothing, apart from a duplicate key.
    if !matches!(error, Error::DuplicateMappingKey { .. })
        && let Some(syntax) = yaml::read(bytes).into_iter().find_map(Result::err)
        && !syntax.is_duplicate_key()
    {
        return Diagnostic::at(path, syntax.position, syntax.message);
    }
    let position = error.location().map(|at| Position { line: at.line() as u32, column: at.column() as u32 });
    Diagnostic { path, position, message: cause(error) }
}

/// Uses only what the parser expected, and never what it found.
fn cause(error: &Error) -> String {
    match error {
        Error::Unexpected { expected, .. } => format!("expected {}", in_plain_words(expected)),
        Error::InvalidScalar { ty, .. } => format!("expected a value of type {ty}"),
        Error::SerdeInvalidType { expected, .. } | Error::SerdeInvalidValue { expected, .. } => {
            format!("expected {expected}")
        }
        Error::SerdeUnknownVariant { expected, .. } => format!("expected one of {}", expected.join(", ")),
        Error::SerdeMissingField { field, .. } => format!("the field `{field}` is missing"),
        Error::NullIntoString { .. } => "expected a string, and found no value".into(),
        Error::DuplicateMappingKey { .. } => "duplicate key; keep one of them".into(),
        _ => INVALID.into(),
    }
}

fn in_plain_words(event: &str) -> &str {
    match event {
        "sequence start" => "a list",
        "mapping start" => "a map",
        "string scalar" | "scalar" => "a string",
        other => other,
    }
}

/// For a kubeconfig that was read, and cannot be used.
pub(super) fn describe(error: &KubeconfigError) -> String {
    // A base64 error quotes a character of the data.
    let field = match error {
        KubeconfigError::Parse(_) => return INVALID.into(),
        KubeconfigError::LoadClientKey(LoadDataError::DecodeBase64(_)) => "client-key-data",
        KubeconfigError::LoadClientCertificate(LoadDataError::DecodeBase64(_)) => "client-certificate-data",
        KubeconfigError::LoadCertificateAuthority(LoadDataError::DecodeBase64(_)) => "certificate-authority-data",
        _ => return explain(error),
    };
    format!("`{field}` is not base64")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_diagnostic_has_its_line_and_cause_and_no_credential() {
        for (rest, line, cause) in [
            ("  user:\n    token: hunter2: x\n", 4, "invalid YAML"),
            ("  user:\n    token: [hunter2]\n", 4, "expected a string"),
            ("  user: hunter2\n", 3, "expected a map"),
            ("  user:\n    hunter2: a\n    hunter2: b\n", 5, "duplicate key"),
            ("  user:\n    token: *hunter2\n", 4, "alias"),
            ("  user:\n    exec:\n      interactiveMode: hunter2\n", 5, "expected one of"),
            ("  user:\n    exec:\n      provideClusterInfo: hunter2\n", 5, "bool"),
        ] {
            let said = parse_diagnostic("config".into(), format!("users:\n- name: a\n{rest}").as_bytes()).to_string();
            assert!(said.starts_with(&format!("config:{line}:")) && said.contains(cause), "{said}");
            assert!(!said.contains("hunter2"), "{said}");
        }
    }
}
