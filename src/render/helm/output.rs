//! The objects in what `helm template` prints.

use std::sync::Arc;

use crate::{
    model::Diagnostic,
    render::{Rendered, manifests},
    source::join,
};

const HEADING: &str = "\n---\n# Source: ";

/// Each object is placed in its template, but at no line: those of the output are not the template's.
pub(super) fn objects(output: &[u8], folder: &str) -> Rendered {
    // A split takes a line break with it, which may be the end of a block scalar.
    let text = format!("\n{}", String::from_utf8_lossy(output)).replace(HEADING, &format!("\n{HEADING}"));
    let mut objects = Vec::new();
    let mut diagnostics = Vec::new();
    for piece in text.split(HEADING).skip(1) {
        let (source, body) = piece.split_once('\n').unwrap_or((piece, ""));
        let path = join(folder, source.split_once('/').map_or(source, |(_chart, rest)| rest));
        match manifests::objects(&path, body.as_bytes()) {
            Ok(found) => objects.extend(found),
            Err(found) => diagnostics.extend(found.into_iter().map(unplaced)),
        }
    }
    for object in &mut objects {
        Arc::make_mut(object).origin.position = None;
    }
    if diagnostics.is_empty() { Ok(objects) } else { Err(diagnostics) }
}

fn unplaced(Diagnostic { path, position, message }: Diagnostic) -> Diagnostic {
    match position {
        Some(position) => Diagnostic::in_file(path, format!("line {} of what it renders: {message}", position.line)),
        None => Diagnostic::in_file(path, message),
    }
}
