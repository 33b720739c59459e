{{/* Truncated so that the name with its longest suffix fits in 63 characters. */}}
{{- define "landfall.name" -}}
{{- ternary .Release.Name (printf "%s-landfall" .Release.Name) (contains "landfall" .Release.Name) | trunc 48 | trimSuffix "-" -}}
{{- end -}}

{{- define "landfall.selector" -}}
app.kubernetes.io/name: landfall
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "landfall.labels" -}}
{{ include "landfall.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end -}}

{{- define "landfall.scheme" -}}
{{- ternary "https" "http" .Values.api.tls.enabled -}}
{{- end -}}

{{- define "landfall.host" -}}
{{ include "landfall.name" . }}.{{ .Release.Namespace }}.svc
{{- end -}}

{{- define "landfall.tlsSecret" -}}
{{- .Values.api.tls.existingSecret | default (printf "%s-tls" (include "landfall.name" .)) -}}
{{- end -}}
