{{- if .Values.api.tls.enabled }}
{{- $ca := .Values.api.tls.ca }}
{{- if not .Values.api.tls.existingSecret }}
{{- $data := (lookup "v1" "Secret" .Release.Namespace (include "landfall.tlsSecret" .)).data }}
{{- if not $data }}
{{- $authority := genCA "landfall-ca" 3650 }}
{{- $host := include "landfall.host" . }}
{{- $issued := genSignedCert $host (list "127.0.0.1") (list $host "localhost") 3650 $authority }}
{{- $data = dict "ca.crt" (b64enc $authority.Cert) "tls.crt" (b64enc $issued.Cert) "tls.key" (b64enc $issued.Key) }}
{{- end }}
{{- $ca = get $data "ca.crt" | b64dec }}
apiVersion: v1
kind: Secret
metadata:
  name: {{ include "landfall.name" . }}-tls
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "landfall.labels" . | nindent 4 }}
type: kubernetes.io/tls
data: {{- toYaml $data | nindent 2 }}
{{- end }}
{{- if $ca }}
---
# The CA certificate, so that clients can verify the server without permission to read Secrets.
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "landfall.name" . }}-ca
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "landfall.labels" . | nindent 4 }}
data:
  ca.crt: {{ $ca | quote }}
{{- end }}
{{- end }}
