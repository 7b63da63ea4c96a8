{{- $component := empty (include "setpoint.onServers" .) | ternary "run" "worker" }}
{{- /* It keeps its name through a move to Kafka and Redis. */ -}}
apiVersion: v1
kind: Service
metadata:
  {{- include "setpoint.metadata" (dict "root" . "component" "worker") | nindent 2 }}
spec:
  selector: {{- include "setpoint.selector" (dict "root" . "component" $component) | nindent 4 }}
  publishNotReadyAddresses: true  # The dashboard reads Redis, and is wanted most while Kafka is down.
  ports:
    - {name: http, port: 8080, targetPort: http}
