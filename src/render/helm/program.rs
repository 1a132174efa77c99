//! What every run of `helm` needs.

use super::{complaint, package::Package, post_render::PostRender, values::Values};
use crate::{
    document::Helm,
    model::Diagnostic,
    render::RenderContext,
    sys::tool::{self, Run, Scratch},
};

pub(in crate::render) const CHART_FILE: &str = "Chart.yaml";

/// A chart, and all that a document says of it.
pub(super) struct Installation<'a> {
    pub context: &'a RenderContext<'a>,
    pub spec: &'a Helm,
    pub package: Package,
    pub values: Values,
    pub post_render: Option<PostRender<'a>>,
    /// Where the chart is in its repository, and so where it is put for the program.
    pub path: &'a str,
    pub chart_name: &'a str,
    pub release_name: &'a str,
    pub diagnostic: &'a dyn Fn(String) -> Diagnostic,
}

impl Installation<'_> {
    pub fn namespace(&self) -> &str {
        self.context.document.default_namespace()
    }

    pub fn storage_namespace(&self) -> &str {
        self.spec.storage_namespace.as_deref().unwrap_or(self.namespace())
    }

    pub fn error(&self, message: impl Into<String>) -> Vec<Diagnostic> {
        vec![(self.diagnostic)(message.into())]
    }

    /// Runs `helm` with these arguments, and then the values, the release's name and the chart.
    pub fn run(
        &self,
        args: &[String],
        env: &[(&str, &str)],
        package: &Package,
        values: &Values,
    ) -> Result<Vec<u8>, tool::Error> {
        let unwritable = |error| tool::Error::Start("helm", error);
        let scratch = Scratch::new().map_err(unwritable)?;
        package.write(self.context, &scratch, self.path).map_err(unwritable)?;
        let value_flags = values.write(&scratch).map_err(unwritable)?;
        let mut run = Run::new("helm", &scratch)?;
        for (name, value) in env {
            run = run.env(name, value);
        }
        run.tuned_for(package.size())
            .env("HELM_NO_PLUGINS", "1")
            // Nothing can be made there, which spares Helm writing a file for each API.
            .env("KUBECACHEDIR", "/dev/null")
            .args(args)
            .args(value_flags)
            .args([&format!("--namespace={}", self.namespace()), "--", self.release_name, &format!("./{}", self.path)])
            .output()
    }

    pub fn explain(&self, error: &tool::Error) -> Vec<Diagnostic> {
        let chart = complaint::Chart { name: self.chart_name, path: self.path, diagnostic: self.diagnostic };
        vec![complaint::explain(error, &self.values, &self.context.secrets.borrow(), &chart)]
    }

    /// Whether the chart or its values have this text anywhere.
    pub fn mentions(&self, word: &str) -> bool {
        self.texts().any(|text| text.contains(word))
    }

    pub fn texts(&self) -> impl Iterator<Item = &str> {
        self.package.texts().map(|(_, text)| text).chain(self.values.texts())
    }
}
