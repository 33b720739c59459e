{{- if .Values.networkPolicy.enabled }}
# Egress is unrestricted: a member's kubeconfig can name any address.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "landfall.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "landfall.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "landfall.selector" . | nindent 6 }}
  policyTypes: [Ingress]
  {{- if or .Values.networkPolicy.from .Values.tunnel.enabled }}
  ingress:
  {{- end }}
  {{- if .Values.tunnel.enabled }}
    # Agents connect from any address.
    - ports:
        - port: tunnel
  {{- end }}
  {{- with .Values.networkPolicy.from }}
    - from: {{- toYaml . | nindent 8 }}
      ports:
        - port: {{ include "landfall.scheme" $ }}
  {{- end }}
{{- end }}
