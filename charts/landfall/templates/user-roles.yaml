# Read access to the whole fleet. Bind it with a ClusterRoleBinding.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "landfall.name" . }}-viewer
  labels: {{- include "landfall.labels" . | nindent 4 }}
rules:
  - apiGroups: [landfall.dev]
    resources: [selectivedeployments, memberclusters, fleetroles, fleetrolebindings]
    verbs: [get, list, watch]
---
# Manages the SelectiveDeployments of one namespace. Bind it with a RoleBinding in that namespace.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "landfall.name" . }}-tenant
  labels: {{- include "landfall.labels" . | nindent 4 }}
rules:
  - apiGroups: [landfall.dev]
    resources: [selectivedeployments]
    verbs: [get, list, watch, create, update, patch, delete, deletecollection]
---
# Allows the CLI to discover the Service and connect to it through the hub's service proxy.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ include "landfall.name" . }}-client
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "landfall.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [services]
    verbs: [list]
  - apiGroups: [""]
    resources: [services/proxy]
    resourceNames:
      - {{ include "landfall.scheme" . }}:{{ include "landfall.name" . }}:{{ include "landfall.scheme" . }}
    verbs: [get, create]
