{{- /* After `helm upgrade --reuse-values`, a release from an older chart has no `run`. */}}
{{- $own := .Values.run | default dict }}
{{- $run := dict "root" . "component" "run" }}
{{- $state := dict "name" "state" "mountPath" "/var/lib/setpoint" "persistentVolumeClaim" (dict "claimName" (include "setpoint.name" $run)) }}
{{- $onServers := include "setpoint.onServers" . }}

{{- if not $onServers }}
{{- if include "setpoint.installed" (dict "root" . "component" "worker") }}
  {{- fail "this release runs on Kafka and Redis, and these values name neither: pass the values that it was installed with" }}
{{- end }}
{{- if or .Values.scraper.args (not .Values.actuator.enabled) }}
  {{- fail "scraper.args and actuator.enabled need Kafka and Redis: use settings.scrape and actuator.dryRun" }}
{{- end }}
{{- $args := concat (list "run" "--platform" "kubernetes") (include "setpoint.actuatorFlags" . | fromJsonArray) }}
{{- if include "setpoint.reconciles" . }}{{ $args = append $args "--custom-resources" }}{{ end }}
{{- if not .Values.scraper.enabled }}{{ $args = append $args "--no-scrape-pods" }}{{ end }}
{{- if not .Values.secrets.http_token }}{{ $args = append $args "--no-http-events" }}{{ end }}
{{- $volumes := list $state }}
{{- with .Values.specs }}
{{- $specs := dict "root" $ "component" "specs" }}
{{- $args = concat $args (list "-f" "/etc/setpoint-specs") }}
{{- $volumes = append $volumes (dict "name" "specs" "mountPath" "/etc/setpoint-specs" "configMap" (dict "name" (include "setpoint.name" $specs))) }}
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "setpoint.metadata" $specs | nindent 2 }}
data:
  specs.json: {{ toJson . | quote }}
---
{{- end }}
{{- $merged := dict "resources" $own.resources "serviceAccountAnnotations" .Values.actuator.serviceAccountAnnotations }}
{{- $_ := set $merged "args" (concat .Values.worker.args .Values.actuator.args) }}
{{- $_ := set $merged "env" (concat .Values.worker.env .Values.actuator.env .Values.scraper.env) }}
{{ include "setpoint.process" (merge (dict "own" $merged "args" $args "secrets" "." "volumes" $volumes "strategy" (dict "type" "Recreate")) $run) }}
{{- /* An actuator's rights include a scraper's. */}}
{{- include "setpoint.actuatorGrants" $run }}
{{- if include "setpoint.reconciles" . }}{{ include "setpoint.reconcilerGrants" $run }}{{ end }}

{{- else if .Values.specs }}
{{- fail "specs needs the one Pod: on Kafka and Redis, use `setpoint apply`. With run.migrate, they carry over" }}

{{- else if $own.migrate }}
{{- if kindIs "invalid" (.Values.reconciler | default dict).enabled }}
  {{- fail "the one Pod applied custom resources: with run.migrate, set reconciler.enabled to say whether that goes on" }}
{{- end }}
{{- $migrate := dict "root" . "component" "migrate" }}
apiVersion: batch/v1
kind: Job
metadata:
  {{- include "setpoint.metadata" $migrate | nindent 2 }}
  annotations: {helm.sh/hook: post-upgrade, helm.sh/hook-delete-policy: "before-hook-creation,hook-succeeded"}
spec:
  template:
    metadata:
      labels: {{- include "setpoint.labels" $migrate | nindent 8 }}
    spec:
      restartPolicy: OnFailure  # It fails until the old Pod has stopped and the servers answer.
      automountServiceAccountToken: false
      {{- $merged := dict "resources" $own.resources "args" list "env" .Values.worker.env }}
      {{- $args := list "migrate" "/var/lib/setpoint/state" }}
      {{- include "setpoint.pod" (merge (dict "once" true "own" $merged "args" $args "secrets" "." "volumes" (list $state)) $migrate) | nindent 6 }}

{{- else if include "setpoint.installed" $run }}
{{- fail "this release keeps its state on a volume: set run.migrate=true to move it to Kafka and Redis" }}
{{- end }}

{{- if or (not $onServers) $own.migrate }}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  {{- include "setpoint.metadata" $run | nindent 2 }}
  annotations: {helm.sh/resource-policy: keep}
spec:
  accessModes: [ReadWriteOnce]
  {{- with $own.storageClassName }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests: {storage: {{ $own.storage | quote }}}
{{- end }}
