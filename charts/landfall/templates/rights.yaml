{{- define "landfall.rules.hub" -}}
# Landfall installs and upgrades its CRDs, and before finalizing an object checks whether its CRD is terminating.
- apiGroups: [apiextensions.k8s.io]
  resources: [customresourcedefinitions]
  resourceNames:
    - fleetrolebindings.landfall.dev
    - fleetroles.landfall.dev
    - memberclusters.landfall.dev
    - selectivedeployments.landfall.dev
  verbs: [get, create, patch]
# Users create these resources; Landfall patches their finalizers.
- apiGroups: [landfall.dev]
  resources: [selectivedeployments, fleetroles, fleetrolebindings]
  verbs: [get, list, watch, patch]
- apiGroups: [landfall.dev]
  resources: [memberclusters]
  verbs: [get, list, watch, create, update, patch, delete]
- apiGroups: [landfall.dev]
  resources: [selectivedeployments/status, memberclusters/status, fleetrolebindings/status]
  verbs: [get, update, patch]
# Landfall grants nothing new while the `bind` and `escalate` policies are missing.
- apiGroups: [admissionregistration.k8s.io]
  resources: [validatingadmissionpolicies, validatingadmissionpolicybindings]
  verbs: [get, list, watch]
# A tenant's Pod Security level applies to its pods in each member.
- apiGroups: [""]
  resources: [namespaces]
  verbs: [get, list, watch]
- apiGroups: [""]
  resources: [events]
  verbs: [create]
# The HTTP API delegates authentication and authorization to the hub.
- apiGroups: [authentication.k8s.io]
  resources: [tokenreviews]
  verbs: [create]
- apiGroups: [authorization.k8s.io]
  resources: [subjectaccessreviews]
  verbs: [create]
{{- end }}

{{- define "landfall.rules.leader" -}}
# The leader election Lease, and the Lease on which a server with a fixed address publishes its URL for the CLI.
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [get, list, watch, create, update, patch, delete]
# The record of revoked grants. RBAC cannot restrict `create` by name.
- apiGroups: [""]
  resources: [configmaps]
  verbs: [create]
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [landfall-revocations]
  verbs: [get, list, watch, update]
{{- end }}

{{- define "landfall.rules.client-ca" -}}
# The hub's client CA, to authenticate users whose kubeconfig contains a client certificate.
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [extension-apiserver-authentication]
  verbs: [get]
{{- end }}

{{- define "landfall.rules.members" -}}
- apiGroups: [""]
  resources: [secrets]
  verbs: [get, list, watch]
{{- end }}

{{- define "landfall.rules.dependencies" -}}
# Objects that a SelectiveDeployment's pods reference are propagated to the members.
- apiGroups: [""]
  resources: [configmaps, secrets, serviceaccounts]
  verbs: [get, list, watch]
# Completed revisions are saved as Secrets in their SelectiveDeployment's namespace.
- apiGroups: [""]
  resources: [secrets]
  verbs: [create, delete]
{{- end -}}

apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ include "landfall.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "landfall.labels" . | nindent 4 }}
  {{- with .Values.serviceAccountAnnotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
{{- include "landfall.grant" (dict "root" . "name" "hub" "rules" "landfall.rules.hub") }}
{{- include "landfall.grant" (dict "root" . "name" "leader" "rules" "landfall.rules.leader" "namespace" .Release.Namespace) }}
{{- include "landfall.grant" (dict "root" . "name" "client-ca" "rules" "landfall.rules.client-ca" "namespace" "kube-system") }}
{{- range append .Values.members.secretNamespaces .Release.Namespace | uniq }}
{{- include "landfall.grant" (dict "root" $ "name" "members" "rules" "landfall.rules.members" "namespace" .) }}
{{- end }}
{{- range .Values.tenants.namespaces | default (list "") }}
{{- include "landfall.grant" (dict "root" $ "name" "dependencies" "rules" "landfall.rules.dependencies" "namespace" .) }}
{{- end }}
