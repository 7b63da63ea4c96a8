{{/* The spec of a Pod, from the arguments of `setpoint.process`. With `once`, it runs to its end and serves nothing. */}}
{{- define "setpoint.pod" -}}
{{- $values := .root.Values }}
{{- $own := .own }}
{{- $secrets := dict }}
{{- range $name, $source := $values.secrets }}
  {{- if regexMatch $.secrets $name }}{{ $_ := set $secrets $name $source }}{{ end }}
{{- end -}}
enableServiceLinks: false  # Their variables could start with SETPOINT_.
imagePullSecrets: {{ toJson $values.image.pullSecrets }}
{{- range $field, $value := pick $values.pod "nodeSelector" "tolerations" "affinity" "priorityClassName" }}
{{- if $value }}
{{ $field }}: {{ toJson $value }}
{{- end }}
{{- end }}
topologySpreadConstraints:
  - topologyKey: kubernetes.io/hostname
    maxSkew: 1
    whenUnsatisfiable: ScheduleAnyway
    labelSelector:
      matchLabels: {{- include "setpoint.selector" . | nindent 8 }}
securityContext: {fsGroup: 10001}
containers:
  - name: {{ .component }}
    {{- $repository := required "set image.repository to where you pushed the image" $values.image.repository }}
    image: {{ printf "%s:%s" $repository ($values.image.tag | default .root.Chart.AppVersion | toString) | quote }}
    imagePullPolicy: {{ $values.image.pullPolicy }}
    args: {{ concat .args (.once | default false | ternary list (list "--http" "0.0.0.0:8080")) $own.args | toJson }}
    env:
      - {name: SETPOINT_CONFIG, value: /etc/setpoint/settings.yaml}
      {{- range $name, $_ := $secrets }}
      - {name: SETPOINT_{{ trimSuffix "_file" $name | upper }}_FILE, value: /etc/setpoint/{{ $name }}}
      {{- end }}
      {{- range concat $values.pod.env $own.env }}
      - {{ toJson . }}
      {{- end }}
    {{- if not .once }}
    ports:
      - {name: http, containerPort: 8080}
    startupProbe:
      httpGet: {path: /healthz, port: http}
      periodSeconds: 2
      failureThreshold: 60
    livenessProbe:
      httpGet: {path: /healthz, port: http}
      timeoutSeconds: 5
      failureThreshold: 6
    readinessProbe:
      httpGet: {path: /readyz, port: http}
      periodSeconds: 5
      timeoutSeconds: 5
    {{- end }}
    resources: {{ toJson $own.resources }}
    securityContext:
      readOnlyRootFilesystem: true
      {{- include "setpoint.containerSecurity" . | nindent 6 }}
    volumeMounts:
      - {name: settings, mountPath: /etc/setpoint, readOnly: true}
      {{- range .volumes }}
      - {{ pick . "name" "mountPath" | toJson }}
      {{- end }}
      {{- range $values.pod.volumeMounts }}
      - {{ toJson . }}
      {{- end }}
volumes:
  - name: settings
    projected:
      defaultMode: 0440
      sources:
        - configMap:
            name: {{ include "setpoint.name" (dict "root" .root "component" "settings") }}
        {{- range $name, $source := $secrets }}
        - secret:
            name: {{ $source.name | quote }}
            items:
              - {key: {{ $source.key | quote }}, path: {{ $name }}}
        {{- end }}
  {{- range .volumes }}
  - {{ omit . "mountPath" | toJson }}
  {{- end }}
  {{- range $values.pod.volumes }}
  - {{ toJson . }}
  {{- end }}
{{- end }}
