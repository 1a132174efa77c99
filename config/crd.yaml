apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: syncrecords.towline.dev
  annotations:
    # towline replaces an installed definition only with one of a higher revision.
    crd.towline.dev/revision: "2"
spec:
  group: towline.dev
  scope: Cluster
  names: {kind: SyncRecord, plural: syncrecords, singular: syncrecord}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      additionalPrinterColumns:
        - {name: Synced, type: string, jsonPath: '.status.conditions[?(@.type=="Synced")].status'}
        - {name: Ready, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].status'}
        - {name: Reason, type: string, jsonPath: '.status.conditions[?(@.type=="Ready")].reason'}
        - {name: Held, type: integer, jsonPath: .status.held.count}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
        - {name: Revision, type: string, priority: 1, jsonPath: .status.revision}
        - {name: Message, type: string, priority: 1, jsonPath: '.status.conditions[?(@.type=="Ready")].message'}
      schema:
        openAPIV3Schema:
          description: What towline knows of one document or RepoConfig. Deleting it deletes no workload.
          type: object
          properties:
            spec:
              description: Written by `towline pause`, `resume` and `approve`.
              type: object
              properties:
                pause:
                  type: object
                  properties:
                    since: {type: string, format: date-time}
                    until: {type: string, format: date-time}
                    by: {type: string}
                    reason: {type: string}
                clusterPauses:
                  type: object
                  additionalProperties:
                    type: object
                    properties:
                      since: {type: string, format: date-time}
                      until: {type: string, format: date-time}
                      by: {type: string}
                      reason: {type: string}
                approval:
                  type: object
                  required: [id]
                  properties:
                    id: {type: string}
                    keep: {type: boolean}
                    sets:
                      type: array
                      items:
                        type: object
                        required: [cluster, digest]
                        properties:
                          cluster: {type: string}
                          digest: {type: string}
            status:
              description: Written by towline. Each kind of document adds fields of its own.
              type: object
              x-kubernetes-map-type: atomic
              x-kubernetes-preserve-unknown-fields: true
              properties:
                revision:
                  description: The commit at which what is applied last changed. For a RepoConfig, the commit last read.
                  type: string
                readyRevision: {type: string, description: The last commit at which every document was Ready.}
                path: {type: string, description: The file that holds the document.}
                parent: {type: string, description: The record of the document that rendered this one.}
                held:
                  description: Deletions that wait for `towline approve`.
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                  properties:
                    count: {type: integer}
                    reason: {type: string}
                    objects: {type: array, items: {type: string}}
                history:
                  description: The last 10 versions, the newest first. `towline history` lists them.
                  type: array
                  items:
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                    properties:
                      commit: {type: string}
                      author: {type: string}
                      subject: {type: string}
                      time: {type: string, format: date-time}
                      outcome: {type: string}
                conditions:
                  type: array
                  items:
                    type: object
                    properties:
                      type: {type: string}
                      status: {type: string}
                      reason: {type: string}
                      message: {type: string}
                      lastTransitionTime: {type: string, format: date-time}
