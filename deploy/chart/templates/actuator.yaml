{{- if and (include "setpoint.onServers" .) .Values.actuator.enabled }}
{{- $args := concat (list "actuate" "kubernetes") (include "setpoint.actuatorFlags" . | fromJsonArray) }}
{{- $actuator := dict "root" . "component" "actuator" "args" $args "secrets" "^(kafka_|signing_key)" }}
{{- include "setpoint.process" $actuator }}
{{- include "setpoint.actuatorGrants" $actuator }}
{{- end }}
