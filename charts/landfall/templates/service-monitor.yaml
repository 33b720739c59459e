{{- if .Values.serviceMonitor.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "landfall.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- merge (dict) .Values.serviceMonitor.labels (include "landfall.labels" . | fromYaml) | toYaml | nindent 4 }}
spec:
  # The alerts expect job="landfall".
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels: {{- include "landfall.selector" . | nindent 6 }}
  endpoints:
    - port: {{ include "landfall.scheme" . }}
      scheme: {{ include "landfall.scheme" . }}
      interval: {{ .Values.serviceMonitor.interval }}
      {{- if .Values.api.tls.enabled }}
      tlsConfig:
        serverName: {{ include "landfall.host" . }}
        {{- if or .Values.api.tls.ca (not .Values.api.tls.existingSecret) }}
        ca:
          configMap: {name: {{ include "landfall.name" . }}-ca, key: ca.crt}
        {{- end }}
      {{- end }}
{{- end }}
