{{/* The server's settings, as GYMWIRE_* variables. */}}
{{- define "gymwire.env" -}}
{{- $ports := include "gymwire.ports" . | fromYaml -}}
{{- $settings := dict "host" .Values.host "port" $ports.grpc "health_port" $ports.health "metrics_port" $ports.metrics "drain_seconds" .Values.drain.seconds -}}
{{- with $ports.direct }}{{ $_ := set $settings "direct_port" . }}{{ end -}}
{{- with .Values.imports }}{{ $_ := set $settings "imports" . }}{{ end -}}
{{- with .Values.allowWrappers }}{{ $_ := set $settings "allow_wrappers" . }}{{ end -}}
{{- if .Values.config }}{{ $_ := set $settings "config" "/etc/gymwire/config/gymwire.toml" }}{{ end -}}
{{- if .Values.tls.existingSecret -}}
{{- $_ := set $settings "tls_cert" "/etc/gymwire/tls/tls.crt" -}}
{{- $_ := set $settings "tls_key" "/etc/gymwire/tls/tls.key" -}}
{{- end -}}
{{- if .Values.tls.requireClientCertificates }}{{ $_ := set $settings "tls_client_ca" "/etc/gymwire/tls/ca.crt" }}{{ end -}}
{{- range $name, $value := .Values.settings }}{{ $_ := set $settings $name $value }}{{ end -}}

{{- range $name, $value := $settings }}
- name: GYMWIRE_{{ upper $name }}
  {{- /* toJson writes a large number in full, where Helm would write 2e+09. */}}
  value: {{ ternary $value (toJson $value) (kindIs "string" $value) | quote }}
{{- end }}
{{- if and ((.Values.resources).requests).cpu (not (or (.Values.settings).workers ((.Values.resources).limits).cpu)) }}
# With no quota to follow, the server would start a worker for each of the node's cores.
- name: GYMWIRE_WORKERS
  valueFrom:
    resourceFieldRef: {resource: requests.cpu, divisor: "1"}
{{- end }}
- name: GYMWIRE_SNAPSHOT_KEY
  valueFrom:
    secretKeyRef:
      name: {{ include "gymwire.snapshotKeySecret" . | quote }}
      key: {{ .Values.snapshotKey.key | quote }}
{{- if .Values.token.enabled }}
- name: GYMWIRE_TOKEN
  valueFrom:
    secretKeyRef:
      name: {{ include "gymwire.tokenSecret" . | quote }}
      key: {{ .Values.token.key | quote }}
{{- end }}
{{- with .Values.tenants.existingSecret }}
- name: GYMWIRE_TENANTS
  valueFrom:
    secretKeyRef:
      name: {{ quote . }}
      key: {{ $.Values.tenants.key | quote }}
{{- end }}
{{- with .Values.env }}
{{ toYaml . }}
{{- end }}
{{- end -}}
