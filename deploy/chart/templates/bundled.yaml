{{- define "setpoint.kafkaContainer" -}}
env:
  - {name: KAFKA_NODE_ID, value: "1"}
  - {name: KAFKA_PROCESS_ROLES, value: "broker,controller"}
  - {name: KAFKA_LISTENERS, value: "PLAINTEXT://:9092,CONTROLLER://localhost:9093"}
  - {name: KAFKA_ADVERTISED_LISTENERS, value: "PLAINTEXT://{{ include "setpoint.name" . }}:9092"}
  - {name: KAFKA_CONTROLLER_LISTENER_NAMES, value: CONTROLLER}
  - {name: KAFKA_CONTROLLER_QUORUM_VOTERS, value: "1@localhost:9093"}
  - {name: KAFKA_OFFSETS_TOPIC_REPLICATION_FACTOR, value: "1"}
  - {name: KAFKA_AUTO_CREATE_TOPICS_ENABLE, value: "false"}
  - {name: KAFKA_LOG_DIRS, value: /data/kafka}  # Kafka refuses a folder that holds lost+found.
  - {name: KAFKA_HEAP_OPTS, value: -Xmx512m}
{{- end }}

{{- define "setpoint.redisContainer" -}}
args: [redis-server, --appendonly, "yes", --dir, /data]
{{- end }}

{{- if .Values.bundled.enabled }}
{{- range list (dict "component" "kafka" "port" 9092 "user" 1000) (dict "component" "redis" "port" 6379 "user" 999) }}
{{- $_ := set . "root" $ }}
{{- $own := get $.Values.bundled .component }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "setpoint.metadata" . | nindent 2 }}
spec:
  selector: {{- include "setpoint.selector" . | nindent 4 }}
  ports:
    - {name: {{ .component }}, port: {{ .port }}}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  {{- include "setpoint.metadata" . | nindent 2 }}
spec:
  serviceName: {{ include "setpoint.name" . }}
  selector:
    matchLabels: {{- include "setpoint.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "setpoint.selector" . | nindent 8 }}
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false  # Kafka's image reads any KAFKA_ variable as a setting.
      {{- range $field, $value := pick $.Values.pod "nodeSelector" "tolerations" }}
      {{ $field }}: {{ toJson $value }}
      {{- end }}
      securityContext: {runAsUser: {{ .user }}, runAsGroup: {{ .user }}, fsGroup: {{ .user }}}
      containers:
        - name: {{ .component }}
          image: {{ $own.image | quote }}
          {{- include (printf "setpoint.%sContainer" .component) . | nindent 10 }}
          readinessProbe:
            tcpSocket: {port: {{ .port }}}
          resources: {{ toJson $own.resources }}
          securityContext: {{- include "setpoint.containerSecurity" . | nindent 12 }}
          volumeMounts:
            - {name: data, mountPath: /data}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        {{- with $.Values.bundled.storageClassName }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests: {storage: {{ $own.storage | quote }}}
---
# It has no password, so only this release's Pods may reach it.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "setpoint.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels: {{- include "setpoint.selector" . | nindent 6 }}
  ingress:
    - from:
        - podSelector:
            matchLabels: {{- include "setpoint.release" $ | nindent 14 }}
      ports:
        - port: {{ .port }}
{{- end }}
{{- end }}
