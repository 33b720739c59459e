apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: selectivedeployments.landfall.dev
spec:
  group: landfall.dev
  names:
    categories:
    - landfall
    kind: SelectiveDeployment
    plural: selectivedeployments
    shortNames:
    - sd
    singular: selectivedeployment
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .status.clusters
      name: Clusters
      type: integer
    - jsonPath: .status.nodeCount
      name: Nodes
      type: integer
    - jsonPath: .status.readyPods
      name: Pods
      type: integer
    - jsonPath: .status.desiredPods
      name: Desired
      type: integer
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.revision
      name: Revision
      priority: 1
      type: integer
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Deploys manifests to the nodes of a fleet that are selected by location.
        properties:
          spec:
            description: The objects to deploy, the nodes to run them on, and the rollout strategy.
            properties:
              adopt:
                default: false
                description: >-
                  Whether to adopt an unowned or orphaned object that has the same name as a
                  manifest.
                type: boolean
              clusters:
                description: "A label selector on members. Default: all."
                nullable: true
                properties:
                  matchExpressions:
                    description: >-
                      matchExpressions is a list of label selector requirements. The requirements are
                      ANDed.
                    items:
                      description: >-
                        A label selector requirement is a selector that contains values, a key, and an
                        operator that relates the key and values.
                      properties:
                        key:
                          description: key is the label key that the selector applies to.
                          type: string
                        operator:
                          description: >-
                            operator represents a key's relationship to a set of values. Valid operators
                            are In, NotIn, Exists and DoesNotExist.
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                          type: string
                        values:
                          description: >-
                            values is an array of string values. If the operator is In or NotIn, the values
                            array must be non-empty. If the operator is Exists or DoesNotExist, the values
                            array must be empty. This array is replaced during a strategic merge patch.
                          items:
                            type: string
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                    type: array
                  matchLabels:
                    additionalProperties:
                      type: string
                    description: >-
                      matchLabels is a map of {key,value} pairs. A single {key,value} in the
                      matchLabels map is equivalent to an element of matchExpressions, whose key field is
                      "key", the operator is "In", and the values array contains only "value". The
                      requirements are ANDed.
                    type: object
                type: object
              deletionPolicy:
                default: Delete
                description: |-
                  What happens to the objects in the members when this object is deleted: `Delete` or
                  `Orphan`.
                enum:
                - Delete
                - Orphan
                type: string
              dependencies:
                description: |-
                  ConfigMaps, Secrets and ServiceAccounts in this namespace to copy to the members, in
                  addition to those that pod templates reference.
                items:
                  description: An object in the SelectiveDeployment's namespace.
                  properties:
                    kind:
                      description: The object's kind.
                      pattern: ^(?i:ConfigMap|Secret|ServiceAccount)$
                      type: string
                    name:
                      description: The object's name.
                      maxLength: 253
                      minLength: 1
                      type: string
                  required:
                  - kind
                  - name
                  type: object
                maxItems: 256
                type: array
              exclude:
                description: Nodes to exclude. Takes precedence over `selectors`.
                items:
                  description: |-
                    Matches nodes by location and label. A node must match every field that is set, and at least one
                    value of each list.
                  minProperties: 1
                  properties:
                    cities:
                      description: Cities, as nodes or members declare them.
                      items:
                        type: string
                      minItems: 1
                      nullable: true
                      type: array
                    continents:
                      description: Continents by name, such as `Europe`.
                      items:
                        type: string
                      minItems: 1
                      nullable: true
                      type: array
                    countries:
                      description: Countries by ISO code or name, such as `FR`, `FRA` or `France`.
                      items:
                        type: string
                      minItems: 1
                      nullable: true
                      type: array
                    near:
                      description: >-
                        Matches nodes within a radius of a point. With `count`, the nearest nodes are
                        selected.
                      nullable: true
                      properties:
                        lat:
                          description: The latitude, in degrees north.
                          format: double
                          maximum: 90.0
                          minimum: -90.0
                          type: number
                        lon:
                          description: The longitude, in degrees east.
                          format: double
                          maximum: 180.0
                          minimum: -180.0
                          type: number
                        radiusKm:
                          description: The maximum distance from the point, in kilometres. Optional if `count` is set.
                          format: double
                          maximum: 40075.0
                          minimum: 0.0
                          nullable: true
                          type: number
                      required:
                      - lat
                      - lon
                      type: object
                    nodes:
                      description: A label selector on nodes.
                      nullable: true
                      properties:
                        matchExpressions:
                          description: >-
                            matchExpressions is a list of label selector requirements. The requirements are
                            ANDed.
                          items:
                            description: >-
                              A label selector requirement is a selector that contains values, a key, and an
                              operator that relates the key and values.
                            properties:
                              key:
                                description: key is the label key that the selector applies to.
                                type: string
                              operator:
                                description: >-
                                  operator represents a key's relationship to a set of values. Valid operators
                                  are In, NotIn, Exists and DoesNotExist.
                                enum:
                                - In
                                - NotIn
                                - Exists
                                - DoesNotExist
                                - Gt
                                - Lt
                                type: string
                              values:
                                description: >-
                                  values is an array of string values. If the operator is In or NotIn, the values
                                  array must be non-empty. If the operator is Exists or DoesNotExist, the values
                                  array must be empty. This array is replaced during a strategic merge patch.
                                items:
                                  type: string
                                type: array
                            required:
                            - key
                            - operator
                            type: object
                          type: array
                        matchLabels:
                          additionalProperties:
                            type: string
                          description: >-
                            matchLabels is a map of {key,value} pairs. A single {key,value} in the
                            matchLabels map is equivalent to an element of matchExpressions, whose key field is
                            "key", the operator is "In", and the values array contains only "value". The
                            requirements are ANDed.
                          type: object
                      type: object
                    polygon:
                      description: A GeoJSON Polygon, MultiPolygon or Feature, in `[lon, lat]`.
                      nullable: true
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    states:
                      description: States by ISO code or name, such as `US-TX`, `TX` or `Texas`.
                      items:
                        type: string
                      minItems: 1
                      nullable: true
                      type: array
                  type: object
                maxItems: 256
                type: array
                x-kubernetes-validations:
                - message: near needs radiusKm in exclude
                  rule: self.all(area, !has(area.near) || has(area.near.radiusKm))
              existing:
                description: |-
                  Workloads that another tool manages in the members. Landfall constrains them to the selected
                  nodes with a `nodeSelector`, and never creates or deletes them.
                items:
                  description: An object in the SelectiveDeployment's namespace.
                  properties:
                    kind:
                      description: The object's kind.
                      pattern: ^(?i:Deployment|DaemonSet|StatefulSet|ReplicaSet|CronJob)$
                      type: string
                    name:
                      description: The object's name.
                      maxLength: 253
                      minLength: 1
                      type: string
                  required:
                  - kind
                  - name
                  type: object
                maxItems: 32
                type: array
              failover:
                default:
                  clusterAfter: 5m
                  nodeAfter: 30s
                description: "When to replace the nodes and members that `count` or `replicas: Total` selected."
                properties:
                  clusterAfter:
                    default: 5m
                    description: How long a member may be unreachable before it is replaced.
                    pattern: ^([0-9]{1,5}(\.[0-9]{1,3})?(ms|s|m|h)){1,4}$
                    type: string
                  enabled:
                    description: |-
                      Whether failover is enabled. Default: true, unless there is a persistent volume, a Job or a
                      custom workload.
                    nullable: true
                    type: boolean
                  nodeAfter:
                    default: 30s
                    description: How long a node may be lost or cordoned before it is replaced.
                    pattern: ^([0-9]{1,5}(\.[0-9]{1,3})?(ms|s|m|h)){1,4}$
                    type: string
                type: object
              images:
                description: Replacements for container images.
                items:
                  description: Replaces the name or tag of a container image.
                  properties:
                    name:
                      description: The image name as it appears in the manifests, without a tag or digest.
                      minLength: 1
                      type: string
                    newName:
                      description: The replacement image name.
                      minLength: 1
                      nullable: true
                      type: string
                    newTag:
                      description: The replacement for the image's tag and digest.
                      minLength: 1
                      nullable: true
                      type: string
                  required:
                  - name
                  type: object
                type: array
              managementState:
                default: Managed
                description: |-
                  `Managed`, `Unmanaged` (Landfall does not modify the objects in the members) or `Removed`
                  (Landfall deletes them, and this object remains).
                enum:
                - Managed
                - Unmanaged
                - Removed
                type: string
              manifests:
                description: >-
                  The namespaced objects to apply in each selected member, written as for a
                  single cluster.
                items:
                  type: object
                  x-kubernetes-preserve-unknown-fields: true
                type: array
              maxUnavailableClusters:
                default: 0
                description: |-
                  The number or percentage of members that may be unavailable or unreachable while the
                  Available condition stays true.
                maximum: 1000000.0
                minimum: 0.0
                nullable: true
                pattern: ^(100|[0-9]{1,2})%$
                x-kubernetes-int-or-string: true
              overrides:
                description: >-
                  Patches to the manifests for specific members, applied in order and before
                  `images`.
                items:
                  description: A patch to the manifests for the selected members.
                  properties:
                    clusters:
                      description: "A label selector on members. Default: all."
                      nullable: true
                      properties:
                        matchExpressions:
                          description: >-
                            matchExpressions is a list of label selector requirements. The requirements are
                            ANDed.
                          items:
                            description: >-
                              A label selector requirement is a selector that contains values, a key, and an
                              operator that relates the key and values.
                            properties:
                              key:
                                description: key is the label key that the selector applies to.
                                type: string
                              operator:
                                description: >-
                                  operator represents a key's relationship to a set of values. Valid operators
                                  are In, NotIn, Exists and DoesNotExist.
                                enum:
                                - In
                                - NotIn
                                - Exists
                                - DoesNotExist
                                type: string
                              values:
                                description: >-
                                  values is an array of string values. If the operator is In or NotIn, the values
                                  array must be non-empty. If the operator is Exists or DoesNotExist, the values
                                  array must be empty. This array is replaced during a strategic merge patch.
                                items:
                                  type: string
                                type: array
                            required:
                            - key
                            - operator
                            type: object
                          type: array
                        matchLabels:
                          additionalProperties:
                            type: string
                          description: >-
                            matchLabels is a map of {key,value} pairs. A single {key,value} in the
                            matchLabels map is equivalent to an element of matchExpressions, whose key field is
                            "key", the operator is "In", and the values array contains only "value". The
                            requirements are ANDed.
                          type: object
                      type: object
                    mergePatch:
                      description: >-
                        A merge patch in which containers and their env merge by name. Values expand as
                        in `patch`.
                      nullable: true
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    patch:
                      description: |-
                        A JSON patch. Values may contain `${member.name}`, `${member.labels.KEY}` and
                        `${member.annotations.KEY}`.
                      items:
                        type: object
                        x-kubernetes-preserve-unknown-fields: true
                      nullable: true
                      type: array
                    target:
                      description: "The manifests to patch. Default: all."
                      nullable: true
                      properties:
                        kind:
                          description: Matches only manifests of this kind.
                          nullable: true
                          type: string
                        name:
                          description: Matches only manifests with this name.
                          nullable: true
                          type: string
                      type: object
                  type: object
                  x-kubernetes-validations:
                  - message: give one of patch and mergePatch
                    rule: has(self.patch) != has(self.mergePatch)
                maxItems: 1024
                type: array
              replicas:
                default: PerCluster
                description: |-
                  How a workload's replica count is interpreted. `PerCluster`: each member runs that count.
                  `PerNode`: the count is multiplied by the member's selected nodes. `Total`: the count is
                  divided among the members.
                enum:
                - PerCluster
                - PerNode
                - Total
                type: string
              restartOnChange:
                description: |-
                  `true` restarts the pods when any dependency changes, and `false` never does. Default: pods
                  restart when data that they read through `env`, `envFrom` or `subPath` changes.
                nullable: true
                type: boolean
              rollout:
                default:
                  maxConcurrent: 10%
                  maxFailures: 0
                  maxRemovals: 25%
                  onFailure: Pause
                  progressDeadline: 15m
                description: The strategy for rolling out a new revision to the members.
                properties:
                  maxConcurrent:
                    default: 10%
                    description: |-
                      The number or percentage of members that are updated concurrently; at least one. The initial
                      placement is not limited.
                    maximum: 1000000.0
                    minimum: 0.0
                    nullable: true
                    pattern: ^(100|[0-9]{1,2})%$
                    x-kubernetes-int-or-string: true
                  maxFailures:
                    default: 0
                    description: The number of members that may fail before `onFailure` applies.
                    format: uint32
                    maximum: 1000000.0
                    minimum: 0.0
                    type: integer
                  maxRemovals:
                    default: 25%
                    description: |-
                      The number or percentage of placed members, rounded up, that may lose the workload within 10
                      minutes because they are no longer selected. `100%` disables the removal limit.
                    maximum: 1000000.0
                    minimum: 0.0
                    nullable: true
                    pattern: ^(100|[0-9]{1,2})%$
                    x-kubernetes-int-or-string: true
                  onFailure:
                    default: Pause
                    description: |-
                      The action when more than `maxFailures` members fail: `Pause`, or `Rollback` to the last
                      completed revision.
                    enum:
                    - Pause
                    - Rollback
                    type: string
                  progressDeadline:
                    allOf:
                    - pattern: "[1-9]"
                    default: 15m
                    description: >-
                      The time within which a member must become updated and available. Must not be
                      zero.
                    pattern: ^([0-9]{1,5}(\.[0-9]{1,3})?(ms|s|m|h)){1,4}$
                    type: string
                  stages:
                    description: >-
                      Groups of members that are updated in order. Members in no stage are updated
                      last.
                    items:
                      description: One stage of a rollout.
                      properties:
                        clusters:
                          description: >-
                            A label selector on members. A member belongs to the first stage that selects
                            it.
                          properties:
                            matchExpressions:
                              description: >-
                                matchExpressions is a list of label selector requirements. The requirements are
                                ANDed.
                              items:
                                description: >-
                                  A label selector requirement is a selector that contains values, a key, and an
                                  operator that relates the key and values.
                                properties:
                                  key:
                                    description: key is the label key that the selector applies to.
                                    type: string
                                  operator:
                                    description: >-
                                      operator represents a key's relationship to a set of values. Valid operators
                                      are In, NotIn, Exists and DoesNotExist.
                                    enum:
                                    - In
                                    - NotIn
                                    - Exists
                                    - DoesNotExist
                                    type: string
                                  values:
                                    description: >-
                                      values is an array of string values. If the operator is In or NotIn, the values
                                      array must be non-empty. If the operator is Exists or DoesNotExist, the values
                                      array must be empty. This array is replaced during a strategic merge patch.
                                    items:
                                      type: string
                                    type: array
                                required:
                                - key
                                - operator
                                type: object
                              type: array
                            matchLabels:
                              additionalProperties:
                                type: string
                              description: >-
                                matchLabels is a map of {key,value} pairs. A single {key,value} in the
                                matchLabels map is equivalent to an element of matchExpressions, whose key field is
                                "key", the operator is "In", and the values array contains only "value". The
                                requirements are ANDed.
                              type: object
                          type: object
                        soak:
                          description: >-
                            How long each member must stay updated and available before the next stage
                            starts.
                          nullable: true
                          pattern: ^([0-9]{1,5}(\.[0-9]{1,3})?(ms|s|m|h)){1,4}$
                          type: string
                      required:
                      - clusters
                      type: object
                    maxItems: 64
                    type: array
                type: object
              selectors:
                description: "Selects the nodes to run on; the result is the union of all selectors. Default: every node."
                items:
                  description: An area, and the number of its nodes to select.
                  minProperties: 1
                  properties:
                    cities:
                      description: Cities, as nodes or members declare them.
                      items:
                        type: string
                      minItems: 1
                      nullable: true
                      type: array
                    continents:
                      description: Continents by name, such as `Europe`.
                      items:
                        type: string
                      minItems: 1
                      nullable: true
                      type: array
                    count:
                      description: "The number of nodes to select. Default: all matching nodes, including those added later."
                      format: uint32
                      maximum: 10000.0
                      minimum: 1.0
                      nullable: true
                      type: integer
                    countries:
                      description: Countries by ISO code or name, such as `FR`, `FRA` or `France`.
                      items:
                        type: string
                      minItems: 1
                      nullable: true
                      type: array
                    maxPerDomain:
                      description: The maximum number of nodes to select in each `spreadBy` domain.
                      format: uint32
                      maximum: 10000.0
                      minimum: 1.0
                      nullable: true
                      type: integer
                    near:
                      description: >-
                        Matches nodes within a radius of a point. With `count`, the nearest nodes are
                        selected.
                      nullable: true
                      properties:
                        lat:
                          description: The latitude, in degrees north.
                          format: double
                          maximum: 90.0
                          minimum: -90.0
                          type: number
                        lon:
                          description: The longitude, in degrees east.
                          format: double
                          maximum: 180.0
                          minimum: -180.0
                          type: number
                        radiusKm:
                          description: The maximum distance from the point, in kilometres. Optional if `count` is set.
                          format: double
                          maximum: 40075.0
                          minimum: 0.0
                          nullable: true
                          type: number
                      required:
                      - lat
                      - lon
                      type: object
                    nodes:
                      description: A label selector on nodes.
                      nullable: true
                      properties:
                        matchExpressions:
                          description: >-
                            matchExpressions is a list of label selector requirements. The requirements are
                            ANDed.
                          items:
                            description: >-
                              A label selector requirement is a selector that contains values, a key, and an
                              operator that relates the key and values.
                            properties:
                              key:
                                description: key is the label key that the selector applies to.
                                type: string
                              operator:
                                description: >-
                                  operator represents a key's relationship to a set of values. Valid operators
                                  are In, NotIn, Exists and DoesNotExist.
                                enum:
                                - In
                                - NotIn
                                - Exists
                                - DoesNotExist
                                - Gt
                                - Lt
                                type: string
                              values:
                                description: >-
                                  values is an array of string values. If the operator is In or NotIn, the values
                                  array must be non-empty. If the operator is Exists or DoesNotExist, the values
                                  array must be empty. This array is replaced during a strategic merge patch.
                                items:
                                  type: string
                                type: array
                            required:
                            - key
                            - operator
                            type: object
                          type: array
                        matchLabels:
                          additionalProperties:
                            type: string
                          description: >-
                            matchLabels is a map of {key,value} pairs. A single {key,value} in the
                            matchLabels map is equivalent to an element of matchExpressions, whose key field is
                            "key", the operator is "In", and the values array contains only "value". The
                            requirements are ANDed.
                          type: object
                      type: object
                    polygon:
                      description: A GeoJSON Polygon, MultiPolygon or Feature, in `[lon, lat]`.
                      nullable: true
                      type: object
                      x-kubernetes-preserve-unknown-fields: true
                    spreadBy:
                      description: |-
                        The topology key to spread nodes across: `cluster`, `city`, `state`, `country`, `continent`
                        or a node label key. Each domain receives one node before any receives a second.
                      maxLength: 317
                      minLength: 1
                      nullable: true
                      type: string
                    states:
                      description: States by ISO code or name, such as `US-TX`, `TX` or `Texas`.
                      items:
                        type: string
                      minItems: 1
                      nullable: true
                      type: array
                  type: object
                  x-kubernetes-validations:
                  - message: near needs radiusKm or count
                    rule: "!has(self.near) || has(self.near.radiusKm) || has(self.count)"
                  - message: spreadBy needs count
                    rule: "!has(self.spreadBy) || has(self.count)"
                  - message: maxPerDomain needs spreadBy
                    rule: "!has(self.maxPerDomain) || has(self.spreadBy)"
                maxItems: 256
                type: array
            type: object
          status:
            description: The observed state of a SelectiveDeployment.
            nullable: true
            properties:
              aheadRevisions:
                description: |-
                  Digests of revisions that members run but that are unknown to this hub, because it was
                  restored from a backup.
                items:
                  type: string
                type: array
              clusters:
                default: 0
                description: The number of members with a placement.
                format: uint32
                minimum: 0.0
                type: integer
              conditions:
                description: The Placed, Available, Progressing, Degraded and Ready conditions.
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
              desiredPods:
                default: 0
                description: The desired number of pods in all members.
                format: uint32
                minimum: 0.0
                type: integer
              jobsMade:
                additionalProperties:
                  items:
                    type: string
                  type: array
                description: For each member, the digests of the Jobs that were already created in it.
                type: object
              nodeCount:
                default: 0
                description: The number of selected nodes in all members.
                format: uint32
                minimum: 0.0
                type: integer
              observedGeneration:
                default: 0
                description: The generation that this status describes.
                format: int64
                type: integer
              placements:
                description: One entry for each member, most severe state first.
                items:
                  description: The state of a SelectiveDeployment in one member.
                  properties:
                    cluster:
                      description: The member's name.
                      type: string
                    desiredPods:
                      default: 0
                      description: The desired number of pods in the member.
                      format: uint32
                      minimum: 0.0
                      type: integer
                    lastContact:
                      description: The time of the last response from the member, while it is unreachable.
                      format: date-time
                      nullable: true
                      type: string
                    message:
                      description: The cause, and its remedy.
                      nullable: true
                      type: string
                    nodeCount:
                      default: 0
                      description: The number of selected nodes in the member.
                      format: uint32
                      minimum: 0.0
                      type: integer
                    nodes:
                      description: The nodes that were selected by `count`.
                      items:
                        type: string
                      type: array
                    readyPods:
                      default: 0
                      description: The number of ready pods. For an unreachable member, the last observed number.
                      format: uint32
                      minimum: 0.0
                      type: integer
                    reason:
                      description: A machine-readable reason why the placement is not fully ready.
                      nullable: true
                      type: string
                    revision:
                      description: The number of the revision that the member runs.
                      format: uint32
                      minimum: 0.0
                      nullable: true
                      type: integer
                    shares:
                      additionalProperties:
                        format: uint32
                        minimum: 0.0
                        type: integer
                      description: "With `replicas: Total`, the member's replica count for each workload, by `Kind/name`."
                      type: object
                    stage:
                      description: The member's stage, numbered from 1, if the rollout has stages.
                      format: uint32
                      minimum: 0.0
                      nullable: true
                      type: integer
                    state:
                      description: Degraded, Forbidden, Unknown, Pending, Waiting, Leaving, Unmanaged or Ready.
                      enum:
                      - Degraded
                      - Forbidden
                      - Unknown
                      - Pending
                      - Waiting
                      - Leaving
                      - Unmanaged
                      - Ready
                      type: string
                  required:
                  - cluster
                  - state
                  type: object
                type: array
              preference:
                description: |-
                  The digest of the ranking inputs (`near` centres and `spreadBy`) with which the nodes were
                  selected. A change to those inputs selects the nodes again.
                nullable: true
                type: string
              readyClusters:
                default: 0
                description: The number of members whose placement is Ready.
                format: uint32
                minimum: 0.0
                type: integer
              readyPods:
                default: 0
                description: The number of ready pods in reachable members.
                format: uint32
                minimum: 0.0
                type: integer
              removals:
                description: The pending and recent removals from members that are no longer selected.
                nullable: true
                properties:
                  admissibleAt:
                    description: >-
                      The earliest time at which the removals in `blocked` or `waiting` can be
                      admitted.
                    format: date-time
                    nullable: true
                    type: string
                  admitted:
                    description: The members whose removal was admitted and has not finished.
                    items:
                      type: string
                    type: array
                  approvalToken:
                    description: |-
                      The value that the `landfall.dev/approve-removals` annotation must have to admit the
                      removals in `blocked`.
                    nullable: true
                    type: string
                  blocked:
                    description: The members whose removal is over the limit. They keep running their revision.
                    items:
                      type: string
                    type: array
                  recent:
                    description: >-
                      The removals of the last 10 minutes that count against `maxRemovals`, oldest
                      first.
                    items:
                      description: Removals that were admitted together.
                      properties:
                        count:
                          description: The number of members.
                          format: uint32
                          minimum: 0.0
                          type: integer
                        time:
                          description: When they were admitted.
                          format: date-time
                          type: string
                      required:
                      - count
                      - time
                      type: object
                    type: array
                  replacements:
                    description: >-
                      The members that the same change added. Each offsets one removal once it is
                      available.
                    items:
                      type: string
                    type: array
                  waiting:
                    description: |-
                      The members whose removal is within the limit, and waits for the rollout or for
                      replacements.
                    items:
                      type: string
                    type: array
                type: object
              revision:
                default: 0
                description: |-
                  The number of the latest revision. It increases with each change to the deployed objects,
                  including dependencies.
                format: uint32
                minimum: 0.0
                type: integer
              rollout:
                description: The progress of the latest revision's rollout.
                nullable: true
                properties:
                  affectedClusters:
                    description: >-
                      The number of members that the rollout changes, if the change affects only some
                      members.
                    format: uint32
                    minimum: 0.0
                    nullable: true
                    type: integer
                  clocks:
                    description: |-
                      The progress deadline and soak timers, persisted so that a restart neither skips nor
                      repeats them.
                    nullable: true
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  clustersDigest:
                    description: The digest of `spec.clusters`, while it differs from `completedClusters`.
                    nullable: true
                    type: string
                  completed:
                    description: The digest of the last completed revision, which is the target of a rollback.
                    nullable: true
                    type: string
                  completedAt:
                    description: When the last rollout completed.
                    format: date-time
                    nullable: true
                    type: string
                  completedClusters:
                    description: >-
                      The last value of `spec.clusters` whose rollout completed, which an undo
                      restores.
                    nullable: true
                    type: object
                    x-kubernetes-preserve-unknown-fields: true
                  digest:
                    description: The digest of the latest revision.
                    type: string
                  phase:
                    description: >-
                      Progressing, Soaking, Paused, StageUnverified, RollingBack, RolledBack or
                      Complete.
                    type: string
                  resumed:
                    description: The last value of the `landfall.dev/resume` annotation that was processed.
                    nullable: true
                    type: string
                  updatedClusters:
                    default: 0
                    description: The number of members that are updated to the latest revision and available.
                    format: uint32
                    minimum: 0.0
                    type: integer
                required:
                - digest
                - phase
                type: object
              truncated:
                description: |-
                  Whether `placements` was truncated to limit the size of the status. The HTTP API returns
                  all entries.
                type: boolean
            type: object
        required:
        - spec
        title: SelectiveDeployment
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: memberclusters.landfall.dev
spec:
  group: landfall.dev
  names:
    categories:
    - landfall
    kind: MemberCluster
    plural: memberclusters
    shortNames:
    - mcl
    singular: membercluster
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .status.version
      name: Version
      type: string
    - jsonPath: .status.nodes
      name: Nodes
      type: integer
    - jsonPath: .status.readyNodes
      name: Ready Nodes
      type: integer
    - jsonPath: .status.place
      name: Place
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: A member of the fleet. Landfall creates one for each member Secret.
        properties:
          spec:
            description: Operations that are requested on the member.
            properties:
              prune:
                description: |-
                  Deleted SelectiveDeployments whose orphaned objects are to be removed. `landfall prune` adds
                  entries, and Landfall removes each entry when it is complete.
                items:
                  description: Identifies the objects of one SelectiveDeployment in one cluster.
                  properties:
                    identity:
                      description: The identity of the cluster that has the objects. No other cluster is modified.
                      type: string
                    name:
                      description: The SelectiveDeployment's name.
                      type: string
                    namespace:
                      description: The SelectiveDeployment's namespace.
                      type: string
                    uid:
                      description: >-
                        The SelectiveDeployment's UID, as in the objects' `landfall.dev/owner-uid`
                        label.
                      type: string
                  required:
                  - identity
                  - name
                  - namespace
                  - uid
                  type: object
                type: array
            type: object
          status:
            description: The observed state of a member.
            nullable: true
            properties:
              capacity:
                additionalProperties:
                  type: string
                description: The sum of the allocatable resources of the member's nodes.
                type: object
              conditions:
                description: The Ready condition.
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
              fleetId:
                description: >-
                  The `--fleet-id` with which this hub labels the objects that it owns in the
                  member.
                nullable: true
                type: string
              identity:
                description: The UID of the member's `kube-system` namespace.
                nullable: true
                type: string
              kinds:
                description: The kinds that Landfall has applied in the member, as `apiVersion/Kind`.
                items:
                  type: string
                type: array
              lastContact:
                description: The time of the last response from the member, while it is unreachable.
                format: date-time
                nullable: true
                type: string
              nodes:
                description: The number of nodes in the member.
                format: uint32
                minimum: 0.0
                nullable: true
                type: integer
              pendingRemovals:
                description: >-
                  Deleted SelectiveDeployments whose objects will be removed when the member is
                  reachable.
                items:
                  description: Identifies the objects of one SelectiveDeployment in one cluster.
                  properties:
                    identity:
                      description: The identity of the cluster that has the objects. No other cluster is modified.
                      type: string
                    name:
                      description: The SelectiveDeployment's name.
                      type: string
                    namespace:
                      description: The SelectiveDeployment's namespace.
                      type: string
                    uid:
                      description: >-
                        The SelectiveDeployment's UID, as in the objects' `landfall.dev/owner-uid`
                        label.
                      type: string
                  required:
                  - identity
                  - name
                  - namespace
                  - uid
                  type: object
                type: array
              pendingRevocations:
                description: >-
                  Deleted FleetRoleBindings whose grants will be revoked when the member is
                  reachable.
                items:
                  description: A revoked binding whose grant may still be in effect in one cluster.
                  properties:
                    identity:
                      description: The identity of the cluster that has the grant. No other cluster is modified.
                      type: string
                    name:
                      description: The binding's name.
                      type: string
                    role:
                      description: The role that the binding granted, as `Kind/name`.
                      type: string
                    since:
                      description: The time at which the revocation was recorded.
                      format: date-time
                      type: string
                    subjects:
                      description: Up to ten of the binding's subjects, as `Kind/name`.
                      items:
                        type: string
                      type: array
                  required:
                  - identity
                  - name
                  - role
                  - since
                  type: object
                type: array
              place:
                description: >-
                  The location that the member's Secret declares, or else the countries of the
                  member's nodes.
                nullable: true
                type: string
              readyNodes:
                description: The number of Ready nodes.
                format: uint32
                minimum: 0.0
                nullable: true
                type: integer
              secret:
                description: The Secret that registers the member, as `namespace/name`.
                nullable: true
                type: string
              secretUid:
                description: >-
                  The UID of the member's Secret, which distinguishes an updated Secret from a
                  recreated one.
                nullable: true
                type: string
              version:
                description: The member's Kubernetes version.
                nullable: true
                type: string
            type: object
        required:
        - spec
        title: MemberCluster
        type: object
    served: true
    storage: true
    subresources:
      status: {}
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: fleetroles.landfall.dev
spec:
  group: landfall.dev
  names:
    categories:
    - landfall
    kind: FleetRole
    plural: fleetroles
    singular: fleetrole
  scope: Cluster
  versions:
  - name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Defines RBAC rules for members, and placement permissions for tenants.
        properties:
          spec:
            description: The permissions that the role grants.
            properties:
              placement:
                description: The placement permission that tenants receive.
                nullable: true
                properties:
                  allowPrivileged:
                    description: |-
                      Whether a tenant may use Services with `externalIPs`, and `system-*` priority classes. The
                      tenant's Pod Security level still applies.
                    type: boolean
                  extraKinds:
                    description: >-
                      Namespaced kinds that are allowed in addition to the default kinds, as
                      `Kind.group`.
                    items:
                      pattern: ^[A-Z][A-Za-z0-9]*(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                      type: string
                    type: array
                  maxPods:
                    description: The maximum number of pods that a tenant may request in one member.
                    format: uint32
                    maximum: 1000000000.0
                    minimum: 0.0
                    nullable: true
                    type: integer
                type: object
              rules:
                description: The RBAC rules that subjects receive in members.
                items:
                  description: >-
                    PolicyRule holds information that describes a policy rule, but does not contain
                    information about who the rule applies to or which namespace the rule applies to.
                  properties:
                    apiGroups:
                      description: >-
                        APIGroups is the name of the APIGroup that contains the resources.  If multiple
                        API groups are specified, any action requested against one of the enumerated
                        resources in any API group will be allowed. "" represents the core API group and "*"
                        represents all API groups.
                      items:
                        type: string
                      type: array
                    nonResourceURLs:
                      description: >-
                        NonResourceURLs is a set of partial urls that a user should have access to.  *s
                        are allowed, but only as the full, final step in the path Since non-resource
                        URLs are not namespaced, this field is only applicable for ClusterRoles referenced
                        from a ClusterRoleBinding. Rules can either apply to API resources (such as "pods"
                        or "secrets") or non-resource URL paths (such as "/api"),  but not both.
                      items:
                        type: string
                      type: array
                    resourceNames:
                      description: >-
                        ResourceNames is an optional white list of names that the rule applies to.  An
                        empty set means that everything is allowed.
                      items:
                        type: string
                      type: array
                    resources:
                      description: >-
                        Resources is a list of resources this rule applies to. '*' represents all
                        resources.
                      items:
                        type: string
                      type: array
                    verbs:
                      description: >-
                        Verbs is a list of Verbs that apply to ALL the ResourceKinds contained in this
                        rule. '*' represents all verbs.
                      items:
                        type: string
                      type: array
                  required:
                  - verbs
                  type: object
                type: array
            type: object
        required:
        - spec
        title: FleetRole
        type: object
    served: true
    storage: true
---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: fleetrolebindings.landfall.dev
spec:
  group: landfall.dev
  names:
    categories:
    - landfall
    kind: FleetRoleBinding
    plural: fleetrolebindings
    singular: fleetrolebinding
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.roleRef.name
      name: Role
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].status
      name: Ready
      type: string
    - jsonPath: .status.conditions[?(@.type=="Ready")].reason
      name: Reason
      type: string
    - jsonPath: .spec.expiresAt
      name: Expires
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    - jsonPath: .status.conditions[?(@.type=="Ready")].message
      name: Message
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Grants a role to subjects and tenants in the selected members.
        properties:
          spec:
            description: The role, its recipients, and the members and namespaces in which it applies.
            properties:
              clusterWide:
                description: Whether subjects receive the role cluster-wide in each member.
                type: boolean
              clusters:
                description: A label selector on members. `{}` selects every member.
                properties:
                  matchExpressions:
                    description: >-
                      matchExpressions is a list of label selector requirements. The requirements are
                      ANDed.
                    items:
                      description: >-
                        A label selector requirement is a selector that contains values, a key, and an
                        operator that relates the key and values.
                      properties:
                        key:
                          description: key is the label key that the selector applies to.
                          type: string
                        operator:
                          description: >-
                            operator represents a key's relationship to a set of values. Valid operators
                            are In, NotIn, Exists and DoesNotExist.
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                          type: string
                        values:
                          description: >-
                            values is an array of string values. If the operator is In or NotIn, the values
                            array must be non-empty. If the operator is Exists or DoesNotExist, the values
                            array must be empty. This array is replaced during a strategic merge patch.
                          items:
                            type: string
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                    type: array
                  matchLabels:
                    additionalProperties:
                      type: string
                    description: >-
                      matchLabels is a map of {key,value} pairs. A single {key,value} in the
                      matchLabels map is equivalent to an element of matchExpressions, whose key field is
                      "key", the operator is "In", and the values array contains only "value". The
                      requirements are ANDed.
                    type: object
                type: object
              expiresAt:
                description: "The time at which the grant expires. Default: never."
                format: date-time
                nullable: true
                type: string
                x-kubernetes-validations:
                - message: omit expiresAt for a grant that never expires
                  rule: self < timestamp('9999-01-01T00:00:00Z')
              namespaceSelector:
                description: A label selector on the namespaces in which subjects receive the role.
                nullable: true
                properties:
                  matchExpressions:
                    description: >-
                      matchExpressions is a list of label selector requirements. The requirements are
                      ANDed.
                    items:
                      description: >-
                        A label selector requirement is a selector that contains values, a key, and an
                        operator that relates the key and values.
                      properties:
                        key:
                          description: key is the label key that the selector applies to.
                          type: string
                        operator:
                          description: >-
                            operator represents a key's relationship to a set of values. Valid operators
                            are In, NotIn, Exists and DoesNotExist.
                          enum:
                          - In
                          - NotIn
                          - Exists
                          - DoesNotExist
                          type: string
                        values:
                          description: >-
                            values is an array of string values. If the operator is In or NotIn, the values
                            array must be non-empty. If the operator is Exists or DoesNotExist, the values
                            array must be empty. This array is replaced during a strategic merge patch.
                          items:
                            type: string
                          type: array
                      required:
                      - key
                      - operator
                      type: object
                    type: array
                  matchLabels:
                    additionalProperties:
                      type: string
                    description: >-
                      matchLabels is a map of {key,value} pairs. A single {key,value} in the
                      matchLabels map is equivalent to an element of matchExpressions, whose key field is
                      "key", the operator is "In", and the values array contains only "value". The
                      requirements are ANDed.
                    type: object
                type: object
              namespaces:
                description: The namespaces in which subjects receive the role.
                items:
                  maxLength: 63
                  pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                  type: string
                nullable: true
                type: array
              roleRef:
                description: "The role to grant: a FleetRole, or a ClusterRole that exists in each member."
                properties:
                  kind:
                    description: "`FleetRole` or `ClusterRole`."
                    enum:
                    - FleetRole
                    - ClusterRole
                    type: string
                  name:
                    description: The role's name.
                    pattern: ^[^/%]+$
                    type: string
                required:
                - kind
                - name
                type: object
              subjects:
                description: The users, groups and ServiceAccounts that receive the role's rules.
                items:
                  description: A user, group or ServiceAccount in a member.
                  properties:
                    apiGroup:
                      description: |-
                        Optional, because `kind` determines it. Accepted for compatibility with RoleBinding
                        subjects.
                      nullable: true
                      pattern: ^(rbac\.authorization\.k8s\.io)?$
                      type: string
                    kind:
                      description: "`User`, `Group` or `ServiceAccount`."
                      enum:
                      - User
                      - Group
                      - ServiceAccount
                      type: string
                    name:
                      description: The subject's name, as the member authenticates it.
                      minLength: 1
                      type: string
                    namespace:
                      description: A ServiceAccount's namespace.
                      nullable: true
                      type: string
                  required:
                  - kind
                  - name
                  type: object
                  x-kubernetes-validations:
                  - message: a ServiceAccount needs a namespace, and a User or Group takes none
                    rule: has(self.__namespace__) == (self.kind == 'ServiceAccount')
                maxItems: 1000
                type: array
              tenants:
                description: The hub namespaces that receive the role's placement permission.
                items:
                  maxLength: 63
                  pattern: ^[a-z0-9]([-a-z0-9]*[a-z0-9])?$
                  type: string
                type: array
            required:
            - clusters
            - roleRef
            type: object
            x-kubernetes-validations:
            - message: "subjects need exactly one of namespaces, namespaceSelector and clusterWide: true"
              rule: "[has(self.namespaces), has(self.namespaceSelector), has(self.clusterWide) && self.clusterWide].filter(x, x).size() == 1 || !has(self.subjects) || self.subjects.size() == 0"
          status:
            description: The observed state of a FleetRoleBinding.
            nullable: true
            properties:
              acceptedPlacement:
                description: |-
                  The FleetRole's placement permission that was last accepted for the tenants. While the
                  admission policies are missing, they receive no more than this.
                nullable: true
                properties:
                  allowPrivileged:
                    description: |-
                      Whether a tenant may use Services with `externalIPs`, and `system-*` priority classes. The
                      tenant's Pod Security level still applies.
                    type: boolean
                  extraKinds:
                    description: >-
                      Namespaced kinds that are allowed in addition to the default kinds, as
                      `Kind.group`.
                    items:
                      pattern: ^[A-Z][A-Za-z0-9]*(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$
                      type: string
                    type: array
                  maxPods:
                    description: The maximum number of pods that a tenant may request in one member.
                    format: uint32
                    maximum: 1000000000.0
                    minimum: 0.0
                    nullable: true
                    type: integer
                type: object
              clusters:
                description: The grant's state in each member.
                items:
                  description: The state of a grant in one member.
                  properties:
                    live:
                      description: Whether the grant is, or may still be, in effect in the member.
                      type: boolean
                    message:
                      description: The cause and its remedy.
                      nullable: true
                      type: string
                    name:
                      description: The member's name.
                      type: string
                    reason:
                      description: A machine-readable reason why the state is not Applied.
                      nullable: true
                      type: string
                    state:
                      description: Applied, Pending, Revoking or Failed.
                      enum:
                      - Applied
                      - Pending
                      - Revoking
                      - Failed
                      type: string
                  required:
                  - name
                  - state
                  type: object
                type: array
              conditions:
                description: The Ready condition.
                items:
                  description: >-
                    Condition contains details for one aspect of the current state of this API
                    Resource.
                  properties:
                    lastTransitionTime:
                      description: >-
                        lastTransitionTime is the last time the condition transitioned from one status
                        to another. This should be when the underlying condition changed.  If that is not
                        known, then using the time when the API field changed is acceptable.
                      format: date-time
                      type: string
                    message:
                      description: >-
                        message is a human readable message indicating details about the transition.
                        This may be an empty string.
                      type: string
                    observedGeneration:
                      description: >-
                        observedGeneration represents the .metadata.generation that the condition was
                        set based upon. For instance, if .metadata.generation is currently 12, but the
                        .status.conditions[x].observedGeneration is 9, the condition is out of date with
                        respect to the current state of the instance.
                      format: int64
                      type: integer
                    reason:
                      description: >-
                        reason contains a programmatic identifier indicating the reason for the
                        condition's last transition. Producers of specific condition types may define expected
                        values and meanings for this field, and whether the values are considered a
                        guaranteed API. The value should be a CamelCase string. This field may not be empty.
                      type: string
                    status:
                      description: status of the condition, one of True, False, Unknown.
                      type: string
                    type:
                      description: type of condition in CamelCase or in foo.example.com/CamelCase.
                      type: string
                  required:
                  - lastTransitionTime
                  - message
                  - reason
                  - status
                  - type
                  type: object
                type: array
              deselectedClusters:
                description: |-
                  The members that had the grant and are no longer selected. If a restore of such a member
                  brings the grant back, it is revoked again.
                items:
                  type: string
                type: array
              observedGeneration:
                default: 0
                description: The generation that this status describes.
                format: int64
                type: integer
              revision:
                description: A digest of the subjects, scope and rules that this status describes.
                type: string
            type: object
        required:
        - spec
        title: FleetRoleBinding
        type: object
    served: true
    storage: true
    subresources:
      status: {}
