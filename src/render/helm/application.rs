//! A chart among `sources`: `helm template`, as Argo CD runs it. There is no release.

use serde_json::Value;

use super::{
    assemble, complaint, manifests,
    package::Package,
    published_files, resolve_version, twice,
    values::{Layer, Values},
};
use crate::{
    document::HelmOptions,
    model::{Diagnostic, names, release_secret::split_manifest},
    render::{
        Rendered,
        application::{Source, ValueFiles, last_of_each},
        limits::check_yaml,
    },
    sys::tool::{self, Run, Scratch},
};

pub(in crate::render) fn render(source: &Source, options: &HelmOptions) -> Rendered {
    let context = source.context;
    // Both are asked for first, so that one round of lookups finds them.
    let capabilities = source.capabilities(&options.kube_version, &options.api_versions);
    let (name, path, package) = chart(source)?;
    let files = ValueFiles { source, published: source.written.chart.as_ref().map(|_| &package.files) };
    let values = values(source, options, &files)?;
    let (version, apis) = capabilities?;

    let mut args = vec!["template".to_owned()];
    args.extend(version.map(|version| format!("--kube-version={version}")));
    args.extend(apis.iter().map(|api| format!("--api-versions={api}")));
    let flags = [
        ("--include-crds", !options.skip_crds),
        ("--skip-tests", options.skip_tests),
        ("--skip-schema-validation", options.skip_schema_validation),
    ];
    args.extend(flags.into_iter().filter(|(_, is_set)| *is_set).map(|(flag, _)| flag.to_owned()));
    for parameter in &options.parameters {
        let flag = if parameter.force_string { "set-string" } else { "set" };
        args.push(format!("--{flag}={}={}", parameter.name, escape_commas(&source.expand(&parameter.value)?)));
    }
    let mut set_files = Vec::new();
    for parameter in &options.file_parameters {
        // Outside the tree, where no template can list it.
        let file = format!("../home/parameter-{}", set_files.len());
        args.push(format!("--set-file={}={file}", parameter.name));
        set_files.push((file, files.one(&parameter.path)?));
    }
    let namespace =
        if options.namespace.is_empty() { context.document.default_namespace() } else { &options.namespace };
    let last = [format!("--namespace={namespace}"), "--".into(), release_name(source, options)?, format!("./{path}")];

    context.require_complete().map_err(|error| source.error(error))?;
    let run = || {
        let unwritable = |error| tool::Error::Start("helm", error);
        let scratch = Scratch::new().map_err(unwritable)?;
        package.write(context, &scratch, &path).map_err(unwritable)?;
        for (file, bytes) in &set_files {
            std::fs::write(scratch.tree().join(file), bytes).map_err(unwritable)?;
        }
        let value_flags = values.write(&scratch).map_err(unwritable)?;
        let run = Run::new("helm", &scratch)?.tuned_for(package.size()).env("HELM_NO_PLUGINS", "1");
        run.args(&args).args(value_flags).args(&last).output()
    };
    let shown = source.name(&path);
    twice(|| {
        let chart = complaint::Chart { name: &name, path: &shown, diagnostic: &|message| source.diagnostic(message) };
        let output =
            run().map_err(|error| vec![complaint::explain(&error, &values, &context.secrets.borrow(), &chart)])?;
        let output = String::from_utf8_lossy(&output);
        let objects = manifests::objects(&manifests::parse(&split_manifest(&output), &shown)?)?;
        Ok(last_of_each(objects, |object| object.namespace.as_deref().unwrap_or_default().into()))
    })
}

/// Its name, its folder and its files.
fn chart(source: &Source) -> Result<(String, String, Package), Vec<Diagnostic>> {
    let context = source.context;
    let Some(chart) = &source.written.chart else {
        let (name, package) = assemble(context, &source.reader, &source.path, &[]).map_err(|it| vec![it])?;
        return Ok((name, source.path.clone(), package));
    };
    let name = &chart.name;
    let version = resolve_version(context, &chart.repo, name, &chart.version).map_err(|why| source.error(why))?;
    let mut package = Package::default();
    for (file, bytes) in published_files(context, &chart.repo, name, &version).map_err(|why| source.error(why))? {
        package.add(&file, bytes).map_err(|why| source.error(format!("cannot unpack {name} {version}: {why}")))?;
    }
    Ok((name.clone(), format!("{name}-{version}"), package))
}

fn values(source: &Source, options: &HelmOptions, files: &ValueFiles) -> Result<Values, Vec<Diagnostic>> {
    let mut layers: Vec<_> = files.all(options)?.into_iter().map(|(path, bytes)| Layer { path, bytes }).collect();
    let inline = match &options.values_object {
        Some(object) => Value::from(object.clone()).to_string(),
        None => options.values.clone(),
    };
    let path = format!("helm.values of {}", source.context.document.id);
    check_yaml(&path, inline.as_bytes()).map_err(|diagnostic| vec![diagnostic])?;
    layers.push(Layer { path, bytes: inline.into() });
    Ok(Values::of_layers(layers))
}

fn release_name(source: &Source, options: &HelmOptions) -> Result<String, Vec<Diagnostic>> {
    let name = match options.release_name.as_str() {
        "" => source.instance_name().rsplit('_').next().unwrap_or_default(),
        name => name,
    };
    names::release_name(name).map_err(|why| source.error(format!("{why}; set helm.releaseName")))?;
    Ok(name.into())
}

/// A value in braces is a list, whose commas stay.
fn escape_commas(value: &str) -> String {
    if value.starts_with('{') && value.ends_with('}') {
        value.into()
    } else {
        value.replace("\\,", ",").replace(',', "\\,")
    }
}
