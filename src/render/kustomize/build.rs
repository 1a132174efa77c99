//! Running `kustomize build` on staged files.

use std::collections::BTreeMap;

use super::{
    folder::{ASIDE, Folder, ReferenceError},
    secrets::SecretWords,
};
use crate::{
    document::items,
    model::Secrets,
    render::RenderContext,
    sys::tool::{self, Run, Scratch},
};

/// All that kustomize is given.
#[derive(Clone, Default)]
pub(super) struct StagedFiles {
    /// By their paths in the scratch folder.
    pub files: BTreeMap<String, Vec<u8>>,
    /// The files that a Secret is generated from.
    pub secret_files: Vec<String>,
    /// Paths in the scratch folder, and what a message calls them.
    pub aliases: Vec<(String, String)>,
    /// The files of objects, and what a message calls them.
    pub resources: BTreeMap<String, String>,
    pub has_charts: bool,
}

impl StagedFiles {
    /// Moves all of them into a folder. `prefix` ends with a slash.
    pub fn below(mut self, prefix: &str) -> Self {
        self.aliases.push((prefix.into(), String::new()));
        Self {
            files: self.files.into_iter().map(|(path, bytes)| (format!("{prefix}{path}"), bytes)).collect(),
            secret_files: self.secret_files.iter().map(|path| format!("{prefix}{path}")).collect(),
            resources: self.resources.into_iter().map(|(path, name)| (format!("{prefix}{path}"), name)).collect(),
            ..self
        }
    }
}

pub(super) fn build(
    context: &RenderContext,
    staged: &StagedFiles,
    folder: &Folder,
    flags: &[&str],
) -> Result<Vec<u8>, ReferenceError> {
    context.require_complete()?;
    let unwritable = |error| format!("cannot write kustomize's files to a temporary folder: {error}");
    let scratch = Scratch::new().map_err(unwritable)?;
    staged.files.iter().try_for_each(|(path, bytes)| scratch.write(path, bytes)).map_err(unwritable)?;
    let run = || {
        let mut run = Run::new("kustomize", &scratch)?.args(["build"]).args(flags);
        if staged.has_charts {
            let helm = tool::locate("helm")?;
            run =
                run.args(["--enable-helm", "--helm-command"]).args([&helm]).may_run(&helm).env("HELM_NO_PLUGINS", "1");
        }
        if !staged.has_charts {
            run = run.tuned_for(staged.files.values().map(Vec::len).sum());
        }
        run.args(["--", &format!("./{}", folder.staged())]).output()
    };
    run().map_err(|error| match error {
        tool::Error::Failed(_, complaint) => explain(staged, &context.secrets.borrow(), &complaint),
        other => other.to_string().into(),
    })
}

/// kustomize's own words, with the repository's paths and no Secret's value. `known` are the secrets of the render.
fn explain(staged: &StagedFiles, known: &Secrets, complaint: &str) -> ReferenceError {
    let lines: Vec<_> = complaint.lines().filter(|line| !line.starts_with("# Warning:")).collect();
    let mut aliases: Vec<_> = staged.aliases.iter().filter(|(path, _)| path.contains(ASIDE)).collect();
    aliases.sort_by_key(|(path, _)| std::cmp::Reverse(path.len()));
    let unstage = |text: String| aliases.iter().fold(text, |text, (path, name)| text.replace(path, name));
    let mut secrets = SecretWords::default();
    for (path, bytes) in &staged.files {
        if staged.secret_files.contains(path) {
            secrets.add(bytes);
        } else if String::from_utf8_lossy(bytes).contains("kind: Secret") && !path.contains("/templates/") {
            // There is no telling which words of a broken file are values, so only towline's own account is safe.
            if let Some(Err(diagnostic)) = items(&unstage(path.clone()), bytes).into_iter().find(Result::is_err) {
                return ReferenceError::Elsewhere(diagnostic);
            }
        }
        secrets.search(bytes);
    }
    let complaint = unstage(lines.join("\n").trim_start_matches("Error: ").into());
    // Whole values go first, since one is no longer recognised once a word of it is masked.
    format!("kustomize: {}", secrets.hide(&known.scrub(&complaint))).into()
}
