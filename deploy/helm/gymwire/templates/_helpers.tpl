{{/* Short enough for the longest suffix, -snapshot-key, to fit in 63 characters. */}}
{{- define "gymwire.name" -}}
{{- $name := ternary .Release.Name (printf "%s-gymwire" .Release.Name) (contains "gymwire" .Release.Name) -}}
{{- .Values.fullnameOverride | default $name | trunc 50 | trimSuffix "-" -}}
{{- end -}}

{{- define "gymwire.selector" -}}
app.kubernetes.io/name: gymwire
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end -}}

{{- define "gymwire.labels" -}}
{{ include "gymwire.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version }}
{{- end -}}

{{- define "gymwire.image" -}}
{{- with .Values.image -}}
{{- .repository }}{{ if .digest }}@{{ .digest }}{{ else }}:{{ .tag | default $.Chart.AppVersion }}{{ end -}}
{{- end -}}
{{- end -}}

{{- define "gymwire.tokenSecret" -}}
{{- .Values.token.existingSecret | default (printf "%s-token" (include "gymwire.name" .)) -}}
{{- end -}}

{{- define "gymwire.snapshotKeySecret" -}}
{{- .Values.snapshotKey.existingSecret | default (printf "%s-snapshot-key" (include "gymwire.name" .)) -}}
{{- end -}}

{{/* The first port from 50053 up that is not in this list. */}}
{{- define "gymwire.freePort" -}}
{{- $taken := toStrings . -}}
{{- $free := list -}}
{{- range untilStep 50053 50057 1 }}{{ if not (has (toString .) $taken) }}{{ $free = append $free . }}{{ end }}{{ end -}}
{{- first $free -}}
{{- end -}}

{{/*
The container's ports by name, as YAML. There is no "direct" if that is turned off.
Values that an upgrade reuses may have no directPort.
*/}}
{{- define "gymwire.ports" -}}
{{- $ports := deepCopy .Values.ports -}}
{{- if dig "direct" true (.Values.settings | default dict) -}}
{{- $direct := int (coalesce (.Values.settings).direct_port .Values.directPort (include "gymwire.freePort" (values $ports))) -}}
{{- $_ := set $ports "direct" $direct -}}
{{- end -}}
{{- toYaml $ports -}}
{{- end -}}

{{/* Refuses values that the schema lets through one by one, but that cannot work together. */}}
{{- define "gymwire.check" -}}
{{- with .Values -}}
{{- if and .tls.requireClientCertificates (not .tls.existingSecret) -}}
{{- fail "tls.requireClientCertificates needs tls.existingSecret" -}}
{{- end -}}
{{- if not (or .token.enabled .tenants.existingSecret .tls.requireClientCertificates .settings.insecure) -}}
{{- fail "anyone could use these servers: set token.enabled, tenants.existingSecret or tls.requireClientCertificates, or else settings.insecure" -}}
{{- end -}}
{{- $ports := include "gymwire.ports" $ | fromYaml -}}
{{- if lt (values $ports | toStrings | uniq | len) (len $ports) -}}
{{- fail "ports.grpc, ports.health, ports.metrics and directPort must differ" -}}
{{- end -}}
{{- if .autoscaling.enabled -}}
{{- if not (or .autoscaling.targetCpuPercent .autoscaling.targetSlots) -}}
{{- fail "autoscaling needs targetCpuPercent or targetSlots" -}}
{{- end -}}
{{- if gt (int .autoscaling.minReplicas) (int .autoscaling.maxReplicas) -}}
{{- fail "autoscaling.minReplicas is above maxReplicas" -}}
{{- end -}}
{{- if and .settings.max_slots (ge (int .autoscaling.targetSlots) (int .settings.max_slots)) -}}
{{- fail "autoscaling.targetSlots must be below settings.max_slots, or it could never be passed" -}}
{{- end -}}
{{- end -}}
{{- end -}}
{{- end -}}
