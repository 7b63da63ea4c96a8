apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "setpoint.metadata" (dict "root" . "component" "settings") | nindent 2 }}
data:
  settings.yaml: |
    {{- include "setpoint.settings" . | nindent 4 }}
