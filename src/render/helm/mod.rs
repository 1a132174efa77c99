//! Charts, through `helm template`.

mod complaint;
mod dependencies;
mod limits;
mod output;
mod pull;
mod stage;
mod twice;
mod values;

use std::sync::Arc;

pub(super) use dependencies::assemble;
pub(super) use pull::pull;
pub(super) use twice::twice;

use super::{Job, Reader, Rendered};
use crate::{
    document::Helm,
    model::{Digest, Fault, Object, names},
    source::join,
    tool::{self, Run, Scratch},
};
use values::Values;

pub(super) const CHART_FILE: &str = "Chart.yaml";

/// A chart that lies ready in a scratch folder.
struct Staged<'a> {
    scratch: &'a Scratch,
    /// Below the scratch folder's tree.
    path: &'a str,
    name: &'a str,
    fault: &'a dyn Fn(String) -> Fault,
}

fn key(job: &Job, what: &str) -> Digest {
    let spec = job.document.item.value["spec"]["helm"].to_string();
    Digest::of(["helm", what, &spec, job.document.default_namespace()])
}

fn scratch() -> Result<Scratch, String> {
    Scratch::new().map_err(|error| format!("cannot make a scratch folder: {error}"))
}

fn helm(scratch: &Scratch) -> Result<Run<'_>, tool::Error> {
    Ok(Run::new("helm", scratch)?.env("HELM_NO_PLUGINS", "1"))
}

/// The chart in a folder of the repository.
pub(super) fn local(job: &Job, reader: &Reader, path: &str, spec: Option<&Helm>) -> Rendered {
    job.part(key(job, &format!("{:?} {path}", reader.place)), || {
        let fault = |message: String| Fault::in_file(join(path, CHART_FILE), message);
        let scratch = scratch().map_err(|why| vec![fault(why)])?;
        let name = dependencies::assemble(job, reader, path, &scratch, &[]).map_err(|fault| vec![fault])?;
        template(job, spec, &Staged { scratch: &scratch, path, name: &name, fault: &fault })
    })
}

/// The chart that `helm: {repo, chart, version}` names.
pub(super) fn remote(job: &Job, [repo, name, version]: [&str; 3], spec: &Helm) -> Rendered {
    job.part(key(job, "remote"), || {
        let fault = |message: String| job.document.fault("helm", message);
        let path = &format!("{name}-{version}");
        let stage = || {
            let (files, scratch) = (pull(job, repo, name, version)?, scratch()?);
            let written = files.iter().try_for_each(|(file, bytes)| scratch.write(&join(path, file), bytes));
            written.map(|()| scratch).map_err(|error| format!("cannot unpack {name} {version}: {error}"))
        };
        let scratch = stage().map_err(|why| vec![fault(why)])?;
        template(job, Some(spec), &Staged { scratch: &scratch, path, name, fault: &fault })
    })
}

fn template(job: &Job, spec: Option<&Helm>, chart: &Staged) -> Rendered {
    let fault = |message: String| vec![(chart.fault)(message)];
    let (release, namespace) =
        (spec.and_then(|spec| spec.release_name.as_deref()).unwrap_or(chart.name), job.document.default_namespace());
    names::release_name(release).map_err(|why| fault(format!("{why}; set spec.helm.releaseName")))?;
    let values = Values::stage(job, spec, chart.scratch)?;
    let mut args = vec!["template".into(), "--include-crds".into(), format!("--namespace={namespace}")];
    if let Some(cluster) = job.capabilities().map_err(fault)? {
        args.push(format!("--kube-version={}", cluster.version));
        args.extend(cluster.apis.iter().map(|api| format!("--api-versions={api}")));
    }
    args.extend(values.flags().chain(["--".into(), release.into(), format!("./{}", chart.path)]));
    let objects = twice(|| match helm(chart.scratch).and_then(|run| run.args(&args).output()) {
        Ok(bytes) => output::objects(&bytes, chart.path),
        Err(error) => Err(vec![complaint::explain(&error, &values, chart)]),
    })?;
    let release: Arc<str> = format!("{namespace}/{release}").into();
    let label = |mut object: Arc<Object>| {
        Arc::make_mut(&mut object).rules.release = release.clone();
        object
    };
    Ok(objects.into_iter().map(label).collect())
}
