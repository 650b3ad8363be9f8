# Headless: a pool lives in one pod, so clients resolve the pods and keep to them.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "gymwire.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "gymwire.labels" . | nindent 4 }}
    app.kubernetes.io/component: discovery
spec:
  clusterIP: None
  selector: {{- include "gymwire.selector" . | nindent 4 }}
  ports:
    # Declared as TCP, so that a service mesh does not spread one client's calls over the pods.
    - {name: gymwire, appProtocol: tcp, port: {{ int .Values.ports.grpc }}, targetPort: grpc}
    {{- with (include "gymwire.ports" . | fromYaml).direct }}
    - {name: direct, appProtocol: tcp, port: {{ int . }}, targetPort: direct}
    {{- end }}
    - {name: metrics, appProtocol: http, port: {{ int .Values.ports.metrics }}, targetPort: metrics}
