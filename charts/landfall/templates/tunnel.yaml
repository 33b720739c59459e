{{- define "landfall.rules.tunnel" -}}
# The credentials that an agent sends are stored in its member's Secret.
- apiGroups: [""]
  resources: [secrets]
  verbs: [patch]
{{- end -}}

{{- if .Values.tunnel.enabled }}
apiVersion: v1
kind: Service
metadata:
  name: {{ include "landfall.name" . }}-tunnel
  namespace: {{ .Release.Namespace | quote }}
  # A distinct name label, because the CLI and Prometheus select the API's Service by that label.
  labels: {{- merge (dict "app.kubernetes.io/name" "landfall-tunnel") (include "landfall.labels" . | fromYaml) | toYaml | nindent 4 }}
  {{- with .Values.tunnel.service.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.tunnel.service.type }}
  selector: {{- include "landfall.selector" . | nindent 4 }}
  ports:
    - name: tunnel
      port: {{ .Values.tunnel.service.port }}
      targetPort: tunnel
{{- include "landfall.grant" (dict "root" . "name" "tunnel" "rules" "landfall.rules.tunnel" "namespace" .Release.Namespace) }}
{{- end }}
