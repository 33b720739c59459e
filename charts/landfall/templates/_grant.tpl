{{/*
A role and its binding to Landfall's ServiceAccount.
Parameters: root, name, rules (the name of a template), and namespace (omit it for a ClusterRole).
*/}}
{{- define "landfall.grant" -}}
{{- $kind := ternary "ClusterRole" "Role" (empty .namespace) -}}
{{- $name := printf "%s-%s" (include "landfall.name" .root) .name }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata:
  name: {{ $name }}
  {{- with .namespace }}
  namespace: {{ . | quote }}
  {{- end }}
  labels: {{- include "landfall.labels" .root | nindent 4 }}
rules: {{- include .rules .root | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: {{ $name }}
  {{- with .namespace }}
  namespace: {{ . | quote }}
  {{- end }}
  labels: {{- include "landfall.labels" .root | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ $name }}
subjects:
  - kind: ServiceAccount
    name: {{ include "landfall.name" .root }}
    namespace: {{ .root.Release.Namespace | quote }}
{{- end -}}
