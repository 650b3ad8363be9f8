{{- if .Values.externalService.enabled }}
apiVersion: v1
kind: Service
metadata:
  name: {{ include "gymwire.name" . }}-external
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "gymwire.labels" . | nindent 4 }}
  {{- with .Values.externalService.annotations }}
  annotations: {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.externalService.type }}
  {{- with .Values.externalService.loadBalancerSourceRanges }}
  loadBalancerSourceRanges: {{- toYaml . | nindent 4 }}
  {{- end }}
  selector: {{- include "gymwire.selector" . | nindent 4 }}
  ports:
    - {name: gymwire, appProtocol: tcp, port: {{ int .Values.ports.grpc }}, targetPort: grpc}
{{- end }}
