{{- if .Values.actuator.enabled }}
{{- $own := .Values.actuator }}
{{- $namespaces := include "setpoint.namespaces" . | fromJsonArray }}
{{- $args := list "actuate" "kubernetes" }}
{{- range $namespaces }}{{ $args = concat $args (list "--namespace" .) }}{{ end }}
{{- range $own.only }}{{ $args = concat $args (list "--only" .) }}{{ end }}
{{- range $flag, $cap := dict "--max-replicas" $own.maxReplicas "--max-instances" $own.maxInstances }}
  {{- if not (kindIs "invalid" $cap) }}{{ $args = concat $args (list $flag (int $cap | toString)) }}{{ end }}
{{- end }}
{{- with $own.cloud }}{{ $args = concat $args (list "--cloud" .) }}{{ end }}
{{- if $own.dryRun }}{{ $args = append $args "--dry-run" }}{{ end }}
{{- $actuator := dict "root" . "component" "actuator" "args" $args "secrets" "^(kafka_|signing_key)" }}
{{- include "setpoint.process" $actuator }}
{{- if .Values.rbac.create }}
{{- include "setpoint.grant" (merge (dict "rules" (include "setpoint.actuatorRules" .) "namespaces" $namespaces) $actuator) }}
{{- if $own.cloud }}
{{- include "setpoint.grant" (merge (dict "rules" (include "setpoint.nodeRules" .) "suffix" "-nodes") $actuator) }}
{{- end }}
{{- end }}
{{- end }}
