{{/* The namespaces of the workloads, as a JSON list. Empty for all of them. */}}
{{- define "setpoint.namespaces" -}}
{{- has "*" .Values.namespaces | ternary list (.Values.namespaces | default (list .Release.Namespace) | uniq) | toJson }}
{{- end }}

{{/* Grants `rules` to a component in each of `namespaces`, or in the whole cluster if there are none. */}}
{{- define "setpoint.grant" -}}
{{- $name := printf "%s:%s%s" .root.Release.Namespace (include "setpoint.name" .) (.suffix | default "") }}
{{- $kind := empty .namespaces | ternary "ClusterRole" "Role" }}
{{- range $namespace := .namespaces | default (list "") }}
{{- $metadata := dict "name" $name "labels" (include "setpoint.labels" $ | fromYaml) }}
{{- if $namespace }}{{ $_ := set $metadata "namespace" $namespace }}{{ end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}
metadata: {{- toYaml $metadata | nindent 2 }}
rules: {{- $.rules | trim | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata: {{- toYaml $metadata | nindent 2 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ $kind }}, name: {{ $name | quote }}}
subjects:
  - {kind: ServiceAccount, name: {{ include "setpoint.name" $ }}, namespace: {{ $.root.Release.Namespace | quote }}}
{{- end }}
{{- end }}

{{/* Grants a component an actuator's rights. */}}
{{- define "setpoint.actuatorGrants" -}}
{{- if .root.Values.rbac.create }}
{{- $namespaces := include "setpoint.namespaces" .root | fromJsonArray }}
{{- include "setpoint.grant" (merge (dict "rules" (include "setpoint.actuatorRules" .root) "namespaces" $namespaces) .) }}
{{- if or .root.Values.actuator.cloud .root.Values.rbac.nodes }}
{{- include "setpoint.grant" (merge (dict "rules" (include "setpoint.nodeRules" .root) "suffix" "-nodes") .) }}
{{- end }}
{{- end }}
{{- end }}

{{/* Grants a component the right to serve custom resources. */}}
{{- define "setpoint.reconcilerGrants" -}}
{{- if .root.Values.rbac.create }}
{{- $namespaces := include "setpoint.namespaces" .root | fromJsonArray }}
{{- include "setpoint.grant" (merge (dict "rules" (include "setpoint.reconcilerRules" .root) "namespaces" $namespaces "suffix" "-objects") .) }}
{{- end }}
{{- end }}

{{- define "setpoint.reconcilerRules" -}}
- {apiGroups: [setpoint.dev], resources: [scaledapps, capacitypools], verbs: [list, watch, patch]}
- {apiGroups: [setpoint.dev], resources: [scaledapps/status, capacitypools/status], verbs: [patch]}
- {apiGroups: [""], resources: [events], verbs: [create]}
{{- end }}

{{/* The `apiGroups` and `resources` of a rule about the scale subresource of these kinds. */}}
{{- define "setpoint.scales" -}}
apiGroups: {{ toJson .apiGroups }}, resources: [{{ range .resources }}{{ printf "%s/scale" . | quote }}, {{ end }}]
{{- end }}

{{- define "setpoint.scraperRules" -}}
- {apiGroups: [""], resources: [pods], verbs: [list]}
{{- range .Values.rbac.workloads }}
- { {{- include "setpoint.scales" . }}, verbs: [get]}
{{- end }}
{{- end }}

{{- define "setpoint.actuatorRules" -}}
{{- $acts := not .Values.actuator.dryRun }}
- {apiGroups: [autoscaling], resources: [horizontalpodautoscalers], verbs: [list]}
- {apiGroups: [""], resources: [pods], verbs: [list, watch{{ if and $acts .Values.rbac.deletionCost }}, patch{{ end }}]}
{{- range .Values.rbac.workloads }}
- {apiGroups: {{ toJson .apiGroups }}, resources: {{ toJson .resources }}, verbs: [get, watch]}
- { {{- include "setpoint.scales" . }}, verbs: [get{{ if $acts }}, patch{{ end }}]}
{{- end }}
{{- range .Values.rbac.config }}
- {apiGroups: {{ toJson .apiGroups }}, resources: {{ toJson .resources }}, verbs: [get, watch{{ if $acts }}, patch{{ end }}]}
{{- end }}
{{- if and $acts .Values.rbac.managedPods }}
- {apiGroups: [""], resources: [pods], verbs: [create, delete]}
{{- end }}
{{- end }}

{{/* Whether a Node is in use depends on the Pods of every namespace. */}}
{{- define "setpoint.nodeRules" -}}
- {apiGroups: [""], resources: [nodes], verbs: [list, watch]}
- {apiGroups: [""], resources: [pods], verbs: [list]}
{{- if and .Values.actuator.cloud (not .Values.actuator.dryRun) }}
- {apiGroups: [""], resources: [nodes], verbs: [patch]}
- {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
{{- end }}
{{- end }}
