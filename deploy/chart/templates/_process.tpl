{{/*
One of Setpoint's processes: its account, Deployment and disruption budget.
It runs with `args`, and gets the secrets whose names match the pattern `secrets`. `own` replaces its section of the
values, and `volumes` adds volumes, each with its `mountPath`.
*/}}
{{- define "setpoint.process" -}}
{{- $values := .root.Values }}
{{- $own := .own | default (get $values .component) }}
{{- $replicas := hasKey $own "replicas" | ternary $own.replicas 1 | int }}
{{- $settings := include "setpoint.settings" .root }}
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
      {{- include "setpoint.pod" (merge (dict "own" $own) .) | nindent 6 }}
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
