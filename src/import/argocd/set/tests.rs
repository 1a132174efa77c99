use proptest::prelude::*;

use super::*;
use crate::{
    model::{
        Labels,
        fuzz::{mutated_yaml, seeded},
    },
    yaml,
};

const FILES: [(&str, &str); 3] =
    [("apps/A_1/c.yaml", "env: {tier: 1}"), ("apps/b/c.yaml", "[{env: {tier: 2}}, {env: {tier: 3}}]"), ("x/y/z", "")];

/// A pattern matches the paths that begin as it does.
struct Files;

impl Repositories for Files {
    fn folders(&mut self, repository: &Repository, pattern: &str) -> Result<Vec<String>, String> {
        Ok(self.files(repository, pattern)?.iter().map(|path| path.rsplit_once('/').unwrap().0.into()).collect())
    }

    fn files(&mut self, _: &Repository, pattern: &str) -> Result<Vec<String>, String> {
        let start = pattern.split('*').next().unwrap();
        Ok(FILES.iter().filter(|(path, _)| path.starts_with(start)).map(|(path, _)| path.to_string()).collect())
    }

    fn read(&mut self, _: &Repository, path: &str) -> Result<Vec<u8>, String> {
        Ok(FILES.iter().find(|(other, _)| *other == path).unwrap().1.into())
    }
}

fn translated(fields: &str) -> Result<Value, String> {
    let cluster = |name: &str, has_secret| Cluster {
        name: name.into(),
        server: format!("https://{name}"),
        has_secret,
        labels: Labels::from_iter(has_secret.then(|| ("env".into(), "prod".into()))),
        is_listed: true,
        ..Cluster::default()
    };
    let set = yaml::read(format!("spec: {{{fields}}}").as_bytes()).remove(0).unwrap().value;
    let clusters = [cluster("in-cluster", false), cluster("edge", true)];
    let spec = spec(&set, &clusters, &|_, _| Ok(None)).map_err(|errors| errors.join("\n"))?;
    Ok(spec["applicationSet"].clone())
}

fn generate(fields: &str) -> Result<Vec<Value>, String> {
    let set = translated(fields)?;
    let secrets = Secrets::default();
    Set { spec: &set["spec"], clusters: items(&set["clusters"]), namespace: "argocd", secrets: &secrets }
        .generate(&mut Files)
}

/// A `name` with `{{.` or `{{index` is a Go template.
fn names(generator: &str, name: &str) -> Result<String, String> {
    let is_go = name.contains("{{.") || name.contains("{{index");
    let all = generate(&format!(
        "goTemplate: {is_go}, generators: [{generator}], template: {{metadata: {{name: '{name}'}}}}"
    ))?;
    Ok(Vec::from_iter(all.iter().map(|it| text(&it["metadata"]["name"]))).join(" "))
}

#[test]
fn each_generator_gives_argo_cds_parameters() {
    let folders = "{git: {repoURL: r, directories: [{path: apps/*}]}}";
    let files = "{git: {repoURL: r, pathParamPrefix: p, files: [{path: apps/*}, {path: apps/A*, exclude: true}]}}";
    let matrix = "{matrix: {generators: [{list: {elements: [{d: x}]}}, {git: {repoURL: r, \
        directories: [{path: '{{.d}}/*'}], values: {v: '{{.d}}', w: '{{.path.basename}}'}}}]}}";
    let merge = "{merge: {mergeKeys: [name], generators: [{clusters: {values: {k: a}}}, \
        {list: {elements: [{name: edge, values: {k: b}}, {name: other}]}}]}}";
    for (generator, name, expected) in [
        (folders, "{{ path[0] }}-{{path.basenameNormalized}}", "apps-a-1 apps-b"),
        (folders, "{{index .path.segments 0}}-{{.path.basenameNormalized}}", "apps-a-1 apps-b"),
        (files, "{{p.path.filename}}{{env.tier}}", "c.yaml2 c.yaml3"),
        (files, "{{.p.path.basename}}{{.env.tier}}", "b2 b3"),
        ("{clusters: {}}", "{{name}}", "in-cluster edge"),
        (
            "{clusters: {selector: {matchExpressions: [{key: a, operator: DoesNotExist}]}}}",
            "{{metadata.labels.env}}",
            "prod",
        ),
        ("{clusters: {selector: {matchLabels: {env: prod}}}}", r#"a{{index .metadata.labels "no"}}"#, "a"),
        ("{clusters: {flatList: true}}", "a{{.clusters | len}}", "a2"),
        ("{list: {elementsYaml: '[{a: {b: c}}, {a: {b: d}}]'}, selector: {matchLabels: {a.b: d}}}", "{{.a.b}}", "d"),
        (matrix, "{{.values.v}}{{.values.w}}", "xy"),
        (merge, "{{name}}-{{values.k}}", "in-cluster-a edge-b"),
        (merge, "{{.name}}-{{.values.k}}", "in-cluster-a edge-b"),
        ("{list: {elements: [{a: b}], template: {metadata: {name: 'own-{{a}}'}}}}", "c", "own-b"),
    ] {
        assert_eq!(names(generator, name).as_deref(), Ok(expected), "{generator}");
    }
}

#[test]
fn a_patch_merges_and_cannot_change_the_project() {
    let fields = "goTemplate: true, generators: [{list: {elements: [{a: b}]}}], \
        template: {metadata: {name: a, namespace: z}, spec: {project: p, info: [1], source: {path: '', chart: c}}}, \
        templatePatch: '{metadata: {finalizers: [f]}, spec: {project: q, info: null, source: {ref: {{ .a }} } } }'";
    let expected = json!({
        "apiVersion": "argoproj.io/v1alpha1", "kind": "Application",
        "metadata": {"name": "a", "namespace": "argocd", "finalizers": ["f", "resources-finalizer.argocd.argoproj.io"]},
        "spec": {"project": "p", "source": {"chart": "c", "ref": "b"}},
    });
    assert_eq!(generate(fields), Ok(vec![expected]));
    let preserved = generate(&format!("{fields}, syncPolicy: {{preserveResourcesOnDeletion: true}}")).unwrap();
    assert_eq!(preserved[0]["metadata"]["finalizers"], json!(["f"]));
}

#[test]
fn a_repository_that_a_row_names_is_known_before_the_render() {
    let set = translated(
        "template: {}, generators: [{matrix: {generators: [{clusters: {}}, \
        {git: {repoURL: r, revision: '{{name}}', files: [{path: a}]}}]}}]",
    );
    let revisions = Vec::from_iter(items(&set.unwrap()["repositories"]).iter().map(|it| it["revision"].clone()));
    assert_eq!(revisions, ["edge", "in-cluster"]);
}

#[test]
fn mistakes_name_their_field() {
    let many = format!("{{list: {{elements: [{}]}}}}", "{a: b},".repeat(200));
    for (generator, name, expected) in [
        ("{pullRequest: {}}", "a", "spec.generators[0].pullRequest: towline does not have"),
        ("{list: {elemnts: []}}", "a", "spec.generators[0].list.elemnts: "),
        ("{clusters: {}}, {list: {elements: []}}", "{{name}}", "spec.generators[1]: it yields nothing"),
        ("{clusters: {}}", "a", "row 1 of spec.generators[0] and row 2 of spec.generators[0] both give a"),
        ("{clusters: {}}", "{{.no | upper}}", "spec.template.metadata.name: for row 1 of spec.generators[0]: `upper`"),
        ("{list: {elements: [{a: 1}]}}", "a", "elements[0].a is no string"),
        (&format!("{{matrix: {{generators: [{many}, {many}]}}}}"), "a", "over the limit of 10000 rows"),
        (&format!("{{merge: {{mergeKeys: [a], generators: [{many}, {many}]}}}}"), "a", "rows 1 and 2 have the same"),
    ] {
        let error = names(generator, name).unwrap_err();
        assert!(error.contains(expected), "{error}");
    }
    let set = "generators: [{clusters: {}}], template: {metadata: {name: '{{.no}}'}}";
    for (more, expected) in [
        ("strategy: {type: RollingSync}", "spec.strategy.rollingSync.steps: give at least one"),
        ("strategy: {type: Rolling}", "spec.strategy.type: "),
        ("strategy: {deletionOrder: Reverse}", "spec.strategy.deletionOrder: "),
        ("strategy: {type: RollingSync, rollingSync: {steps: [{}, {maxUpdate: 1.5}]}}", "steps[1].maxUpdate: it must"),
        (
            "strategy: {type: RollingSync, rollingSync: {steps: [{matchExpressions: [{key: a, operator: Exists}]}]}}",
            "steps[0].matchExpressions[0].operator: ",
        ),
        ("goTemplate: true, goTemplateOptions: [missingkey=error]", "no parameter `no`"),
    ] {
        assert!(generate(&format!("{set}, {more}")).unwrap_err().contains(expected), "{more}");
    }
}

const SETS: &str = "
goTemplate: true
generators:
- matrix:
    generators:
    - list: {elementsYaml: '[{d: apps}]'}
    - git: {repoURL: r, revision: '{{.d}}', files: [{path: '{{.d}}/*'}], values: {v: '{{.path.basename}}'}}
  selector: {matchExpressions: [{key: env.tier, operator: Exists}]}
template: {metadata: {name: '{{ .values.v | normalize }}-{{ .env.tier }}'}, spec: {project: p}}
templatePatch: '{metadata: {finalizers: [f]}, spec: {info: {{ .d }} } }'
---
generators:
- merge: {mergeKeys: [name], generators: [{clusters: {values: {k: a}}}, {list: {elements: [{name: edge, é: b}]}}]}
- git: {repoURL: r, directories: [{path: x/*}], template: {metadata: {name: '{{ path[0] }}'}}}
template: {metadata: {name: '{{name}}-{{values.k}}'}, spec: {source: {path: '{{é}}'}}}
strategy: {type: RollingSync, rollingSync: {steps: [{maxUpdate: 10%}]}}";

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn fuzz_a_set_is_refused_or_gives_applications_with_names_of_their_own(given in mutated_yaml(&[SETS])) {
        let clusters = [Cluster { name: "edge".into(), has_secret: true, is_listed: true, ..Cluster::default() }];
        let Ok(translated) = spec(&json!({"spec": given}), &clusters, &|_, _| Ok(None)) else { return Ok(()) };
        let set = &translated["applicationSet"];
        let secrets = Secrets::default();
        let set = Set { spec: &set["spec"], clusters: items(&set["clusters"]), namespace: "argocd", secrets: &secrets };
        let Ok(made) = set.generate(&mut Files) else { return Ok(()) };
        let distinct = BTreeSet::from_iter(made.iter().map(|it| text(&it["metadata"]["name"])));
        prop_assert!(!made.is_empty() && distinct.len() == made.len());
        prop_assert!(made.iter().all(|it| it["kind"] == "Application" && it["metadata"]["namespace"] == "argocd"));
    }
}
