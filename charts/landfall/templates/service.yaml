apiVersion: v1
kind: Service
metadata:
  name: {{ include "landfall.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "landfall.labels" . | nindent 4 }}
  {{- with .Values.service.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.service.type }}
  selector: {{- include "landfall.selector" . | nindent 4 }}
  ports:
    - name: {{ include "landfall.scheme" . }}
      port: {{ .Values.service.port }}
      targetPort: {{ include "landfall.scheme" . }}
