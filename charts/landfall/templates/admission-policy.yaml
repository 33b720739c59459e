{{- if .Values.admissionPolicy.enabled }}
{{ .Files.Get "files/no-escalation.yaml" }}
{{- end }}
