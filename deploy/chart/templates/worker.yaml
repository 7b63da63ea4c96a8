{{- if include "setpoint.onServers" . }}
{{- include "setpoint.process" (dict "root" . "component" "worker" "args" (list "serve") "secrets" ".") }}
{{- end }}
