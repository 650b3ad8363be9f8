{{- if .Values.config }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "gymwire.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "gymwire.labels" . | nindent 4 }}
data:
  gymwire.toml: {{ toJson .Values.config }}
{{- end }}
