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
    {{- /* Clients dial the number that the server tells them, which a node port would not be. */}}
    {{- if ne .Values.externalService.type "NodePort" }}
    {{- with (include "gymwire.ports" . | fromYaml).direct }}
    - {name: direct, appProtocol: tcp, port: {{ int . }}, targetPort: direct}
    {{- end }}
    {{- end }}
{{- end }}
