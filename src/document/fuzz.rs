//! Documents of every kind, in any shape.

use proptest::prelude::*;

use super::parse_documents;
use crate::model::{
    Destination,
    fuzz::{mutated_yaml, seeded},
};

const MORE: &str = "
apiVersion: towline.dev/v1alpha1
kind: ManifestSync
metadata: {name: apps, annotations: {towline.dev/prune: never}}
spec:
  forEach: {folders: [apps/*, '!apps/old']}
  sourcePath: ${towline.folder.path}/${towline.cluster.labels.site}
  clusters: {matchExpressions: [{key: site, operator: Exists}]}
  windows: [{kind: deny, schedule: 0 22 * * 5, duration: 1h, timeZone: Europe/Rome}]
---
apiVersion: towline.dev/v1alpha1
kind: ManifestSync
metadata: {name: chart}
spec:
  helm: {repo: 'oci://h/charts', chart: c, version: ^1.2, values: {a: '${towline.cluster.name}'}}
  ignore: [{target: {kind: Deploy.*}, paths: [/spec/replicas]}]
---
apiVersion: towline.dev/v1alpha1
kind: Image
metadata: {name: web}
spec:
  image: ghcr.io/acme/web
  source:
  - {uri: 'https://h/acme/web.git', mappings: [{src: 'web/**', strip: web}]}
  - {uri: 'docker://h/tool:v5', mappings: [{src: app/tool, dest: bin}]}";

const SEEDS: [&str; 6] = [
    include_str!("../../examples/node-exporter.yaml"),
    include_str!("../../examples/nodepool.yaml"),
    include_str!("../../examples/rollout.yaml"),
    include_str!("../../examples/runners.yaml"),
    include_str!("../../examples/virtual-kubelet.yaml"),
    MORE,
];

proptest! {
    #![proptest_config(seeded())]

    #[test]
    fn any_document_has_an_error_to_show_or_keeps_its_id_on_every_cluster(value in mutated_yaml(&SEEDS)) {
        let to = Destination { name: "edge".into(), labels: Some([("site".into(), "milan".into())].into()) };
        for parsed in parse_documents("a.yaml", value.to_string().as_bytes()) {
            match parsed.read.and_then(|document| document.for_cluster(&to)) {
                Ok(document) => prop_assert!(parsed.id.is_none_or(|id| id == document.id)),
                Err(errors) => prop_assert!(!errors.is_empty()),
            }
        }
    }
}
