{{/*
One of Setpoint's processes: its account, Deployment and disruption budget.
It runs with `args`, and gets the secrets whose names match the pattern `secrets`.
*/}}
{{- define "setpoint.process" -}}
{{- $values := .root.Values }}
{{- $own := get $values .component }}
{{- $replicas := hasKey $own "replicas" | ternary $own.replicas 1 | int }}
{{- $settings := include "setpoint.settings" .root }}
{{- $secrets := dict }}
{{- range $name, $source := $values.secrets }}
  {{- if regexMatch $.secrets $name }}{{ $_ := set $secrets $name $source }}{{ end }}
{{- end }}
apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "setpoint.metadata" . | nindent 2 }}
  {{- with $own.serviceAccountAnnotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
automountServiceAccountToken: {{ ne .component "worker" }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "setpoint.metadata" . | nindent 2 }}
spec:
  replicas: {{ $replicas }}
  strategy: {{ toJson (.strategy | default (dict "rollingUpdate" (dict "maxSurge" 1 "maxUnavailable" 0))) }}
  selector:
    matchLabels: {{- include "setpoint.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "setpoint.labels" . | nindent 8 }}
      annotations:
        {{- merge (dict "checksum/settings" (sha256sum $settings)) $values.pod.annotations | toYaml | nindent 8 }}
    spec:
      serviceAccountName: {{ include "setpoint.name" . }}
      enableServiceLinks: false  # Their variables could start with SETPOINT_.
      imagePullSecrets: {{ toJson $values.image.pullSecrets }}
      {{- range $field, $value := pick $values.pod "nodeSelector" "tolerations" "affinity" "priorityClassName" }}
      {{- if $value }}
      {{ $field }}: {{ toJson $value }}
      {{- end }}
      {{- end }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "setpoint.selector" . | nindent 14 }}
      securityContext: {fsGroup: 10001}
      containers:
        - name: {{ .component }}
          {{- $repository := required "set image.repository to where you pushed the image" $values.image.repository }}
          image: {{ printf "%s:%s" $repository ($values.image.tag | default .root.Chart.AppVersion | toString) | quote }}
          imagePullPolicy: {{ $values.image.pullPolicy }}
          args: {{ concat .args (list "--http" "0.0.0.0:8080") $own.args | toJson }}
          env:
            - {name: SETPOINT_CONFIG, value: /etc/setpoint/settings.yaml}
            {{- range $name, $_ := $secrets }}
            - {name: SETPOINT_{{ trimSuffix "_file" $name | upper }}_FILE, value: /etc/setpoint/{{ $name }}}
            {{- end }}
            {{- range concat $values.pod.env $own.env }}
            - {{ toJson . }}
            {{- end }}
          ports:
            - {name: http, containerPort: 8080}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 5
          resources: {{ toJson $own.resources }}
          securityContext:
            readOnlyRootFilesystem: true
            {{- include "setpoint.containerSecurity" . | nindent 12 }}
          volumeMounts:
            - {name: settings, mountPath: /etc/setpoint, readOnly: true}
            {{- range $values.pod.volumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        - name: settings
          projected:
            defaultMode: 0440
            sources:
              - configMap:
                  name: {{ include "setpoint.name" (dict "root" .root "component" "settings") }}
              {{- range $name, $source := $secrets }}
              - secret:
                  name: {{ $source.name | quote }}
                  items:
                    - {key: {{ $source.key | quote }}, path: {{ $name }}}
              {{- end }}
        {{- range $values.pod.volumes }}
        - {{ toJson . }}
        {{- end }}
{{- if gt $replicas 1 }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "setpoint.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow  # While Kafka is down none is ready, and that must block no drain.
  selector:
    matchLabels: {{- include "setpoint.selector" . | nindent 6 }}
{{- end }}
{{- end }}
