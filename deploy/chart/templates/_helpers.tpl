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
{{- if not (and $settings.kafka (or $settings.redis .Values.secrets.redis)) }}
  {{- fail "set settings.kafka and settings.redis, or bundled.enabled for a trial" }}
{{- end }}
{{- range $name, $value := $settings }}
  {{- if or (regexMatch "_(key|password|token)$" $name) (and (eq $name "redis") (contains "@" (toString $value))) }}
    {{- fail (printf "settings.%s would put a secret in a ConfigMap: use secrets.%s" $name $name) }}
  {{- end }}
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
