{{- if and (include "setpoint.onServers" .) (include "setpoint.reconciles" .) }}
{{- $args := list "reconcile" }}
{{- range include "setpoint.namespaces" . | fromJsonArray }}{{ $args = concat $args (list "--namespace" .) }}{{ end }}
{{- range .Values.actuator.only }}{{ $args = concat $args (list "--only" .) }}{{ end }}
{{- $own := dict "args" list "env" list "resources" (.Values.reconciler.resources | default dict) }}
{{- $reconciler := dict "root" . "component" "reconciler" "own" $own "args" $args "secrets" "^(kafka_|redis|signing_key)" }}
{{- include "setpoint.process" (merge (dict "strategy" (dict "type" "Recreate")) $reconciler) }}
{{- include "setpoint.reconcilerGrants" $reconciler }}
{{- end }}
