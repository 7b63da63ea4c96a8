{{- if and (include "setpoint.onServers" .) .Values.scraper.enabled }}
{{- $args := list "scrape" "--kubernetes" }}
{{- range .Values.actuator.only }}{{ $args = concat $args (list "--only" .) }}{{ end }}
{{- $scraper := dict "root" . "component" "scraper" "args" $args "secrets" "^kafka_" }}
{{- /* Two at once would each count a source's arrivals from their own start. */}}
{{- include "setpoint.process" (merge (dict "strategy" (dict "type" "Recreate")) $scraper) }}
{{- if .Values.rbac.create }}
{{- $namespaces := include "setpoint.namespaces" . | fromJsonArray }}
{{- include "setpoint.grant" (merge (dict "rules" (include "setpoint.scraperRules" .) "namespaces" $namespaces) $scraper) }}
{{- end }}
{{- end }}
