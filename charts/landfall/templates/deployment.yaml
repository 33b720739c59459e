{{- $scheme := include "landfall.scheme" . -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "landfall.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "landfall.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  selector:
    matchLabels: {{- include "landfall.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (include "landfall.labels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      {{- with .Values.podAnnotations }}
      annotations: {{- toYaml . | nindent 8 }}
      {{- end }}
    spec:
      serviceAccountName: {{ include "landfall.name" . }}
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        seccompProfile:
          type: RuntimeDefault
      containers:
        - name: landfall
          image: "{{ required "set image.repository to where you pushed the image built from the Containerfile" .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - run
            - "--listen={{ .Values.api.address }}:{{ .Values.api.port }}"
            - --namespace={{ .Release.Namespace }}
            - --fleet-id={{ .Values.fleetId }}
            {{- if .Values.api.tls.enabled }}
            - --tls-cert=/etc/landfall/tls/tls.crt
            - --tls-key=/etc/landfall/tls/tls.key
            {{- end }}
            {{- if .Values.tunnel.enabled }}
            - "--tunnel-listen={{ .Values.api.address }}:{{ .Values.tunnel.port }}"
            {{- end }}
            {{- with .Values.members.secretNamespaces }}
            - --secret-namespaces={{ join "," . }}
            {{- end }}
            {{- with .Values.members.selector }}
            - {{ printf "--member-selector=%s" . | quote }}
            {{- end }}
            {{- range .Values.members.allowExecPlugins }}
            - --allow-exec-plugin={{ . }}
            {{- end }}
            {{- if .Values.members.allowInsecure }}
            - --allow-insecure-members
            {{- end }}
            {{- if .Values.members.defaultRestricted }}
            - --default-restricted
            {{- end }}
            {{- if not .Values.admissionPolicy.enabled }}
            - --no-admission-policy
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ . | quote }}
            {{- end }}
          env:
            - name: LANDFALL_LOG_LEVEL
              value: {{ .Values.logLevel | quote }}
            {{- with .Values.extraEnv }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
          ports:
            - name: {{ $scheme }}
              containerPort: {{ .Values.api.port }}
            {{- if .Values.tunnel.enabled }}
            - name: tunnel
              containerPort: {{ .Values.tunnel.port }}
            {{- end }}
          startupProbe:
            httpGet: {path: /healthz, port: {{ $scheme }}, scheme: {{ upper $scheme }}}
            periodSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: {path: /healthz, port: {{ $scheme }}, scheme: {{ upper $scheme }}}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: {{ $scheme }}, scheme: {{ upper $scheme }}}
            periodSeconds: 5
            timeoutSeconds: 5
          resources: {{- toYaml .Values.resources | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          {{- if .Values.api.tls.enabled }}
          volumeMounts:
            - {name: tls, mountPath: /etc/landfall/tls, readOnly: true}
      volumes:
        - name: tls
          secret:
            secretName: {{ include "landfall.tlsSecret" . | quote }}
          {{- end }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "landfall.selector" . | nindent 14 }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ . | quote }}
        {{- end }}
      {{- end }}
      {{- with .Values.priorityClassName }}
      priorityClassName: {{ . | quote }}
      {{- end }}
      {{- with .Values.nodeSelector }}
      nodeSelector: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.tolerations }}
      tolerations: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.affinity }}
      affinity: {{- toYaml . | nindent 8 }}
      {{- end }}
