{{/* A template that takes a `component` takes the chart's context as `root`. */}}

{{- define "setpoint.name" -}}
{{ .root.Release.Name | trunc 40 | trimSuffix "-" }}-{{ .component }}
{{- end }}

{{- define "setpoint.release" -}}
app.kubernetes.io/name: setpoint
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "setpoint.selector" -}}
{{ include "setpoint.release" .root }}
app.kubernetes.io/component: {{ .component }}
{{- end }}

{{- define "setpoint.labels" -}}
{{ include "setpoint.selector" . }}
app.kubernetes.io/version: {{ .root.Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .root.Release.Service }}
{{- end }}

{{- define "setpoint.metadata" -}}
name: {{ include "setpoint.name" . }}
namespace: {{ .root.Release.Namespace | quote }}
labels:
  {{- include "setpoint.labels" . | nindent 2 }}
{{- end }}

{{/* Not empty when the values name Kafka or Redis. Otherwise the release is one Pod of `setpoint run`. */}}
{{- define "setpoint.onServers" -}}
{{ if or .Values.bundled.enabled .Values.settings.kafka .Values.settings.redis .Values.secrets.redis }}true{{ end }}
{{- end }}

{{/* Not empty when specs also come from custom resources. Unless the values say, that is so for the one Pod only. */}}
{{- define "setpoint.reconciles" -}}
{{- $enabled := (.Values.reconciler | default dict).enabled }}
{{- if kindIs "invalid" $enabled | ternary (empty (include "setpoint.onServers" .)) $enabled }}true{{ end }}
{{- end }}

{{/* Not empty when the release has this component's Deployment now. It is always empty under `helm template`. */}}
{{- define "setpoint.installed" -}}
{{ if lookup "apps/v1" "Deployment" .root.Release.Namespace (include "setpoint.name" .) }}true{{ end }}
{{- end }}

{{/* The flags that say what an actuator may touch, as a JSON list. */}}
{{- define "setpoint.actuatorFlags" -}}
{{- $own := .Values.actuator }}
{{- $args := list }}
{{- range include "setpoint.namespaces" . | fromJsonArray }}{{ $args = concat $args (list "--namespace" .) }}{{ end }}
{{- range $own.only }}{{ $args = concat $args (list "--only" .) }}{{ end }}
{{- range $flag, $cap := dict "--max-replicas" $own.maxReplicas "--max-instances" $own.maxInstances }}
  {{- if not (kindIs "invalid" $cap) }}{{ $args = concat $args (list $flag (int $cap | toString)) }}{{ end }}
{{- end }}
{{- with $own.cloud }}{{ $args = concat $args (list "--cloud" .) }}{{ end }}
{{- if $own.dryRun }}{{ $args = append $args "--dry-run" }}{{ end }}
{{- toJson $args }}
{{- end }}

{{/* The config file. */}}
{{- define "setpoint.settings" -}}
{{- $settings := deepCopy .Values.settings }}
{{- if .Values.bundled.enabled }}
  {{- if or $settings.kafka $settings.redis .Values.secrets.redis }}
    {{- fail "set either bundled.enabled, or your own kafka and redis" }}
  {{- end }}
  {{- $_ := set $settings "kafka" (printf "%s:9092" (include "setpoint.name" (dict "root" . "component" "kafka"))) }}
  {{- $_ := set $settings "redis" (printf "%s:6379" (include "setpoint.name" (dict "root" . "component" "redis"))) }}
{{- end }}
{{- if not (include "setpoint.onServers" .) }}
  {{- $_ := set $settings "state" "/var/lib/setpoint/state" }}
{{- else if not (and $settings.kafka (or $settings.redis .Values.secrets.redis)) }}
  {{- fail "set both settings.kafka and settings.redis, or neither" }}
{{- end }}
{{- range $name, $value := $settings }}
  {{- if or (regexMatch "_(key|password|token)$" $name) (and (eq $name "redis") (contains "@" (toString $value))) }}
    {{- fail (printf "settings.%s would put a secret in a ConfigMap: use secrets.%s" $name $name) }}
  {{- end }}
{{- end }}
{{- if dig "prometheus" "token" "" $settings }}
  {{- fail "settings.prometheus.token would put a secret in a ConfigMap: use token_file, and pod.volumes" }}
{{- end }}
{{- range dig "scrape" "targets" list $settings }}
  {{- if .token }}
    {{- fail "a target's token would put a secret in a ConfigMap: use token_file, and pod.volumes" }}
  {{- end }}
{{- end }}
{{- toYaml $settings }}
{{- end }}

{{- define "setpoint.containerSecurity" -}}
runAsNonRoot: true
allowPrivilegeEscalation: false
capabilities: {drop: [ALL]}
seccompProfile: {type: RuntimeDefault}
{{- end }}
