{{- $worker := dict "root" . "component" "worker" "args" (list "serve") "secrets" "." }}
{{- include "setpoint.process" $worker }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "setpoint.metadata" $worker | nindent 2 }}
spec:
  selector: {{- include "setpoint.selector" $worker | nindent 4 }}
  publishNotReadyAddresses: true  # The dashboard reads Redis, and is wanted most while Kafka is down.
  ports:
    - {name: http, port: 8080, targetPort: http}
