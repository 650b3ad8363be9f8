{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "gymwire.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "gymwire.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "gymwire.selector" . | nindent 6 }}
  policyTypes: [Ingress, Egress]
  # The health port needs no rule: a pod's own node can always reach it.
  {{- /* A rule with no peers would admit everyone, so it is left out. */}}
  ingress:
    {{- with .Values.networkPolicy.clients }}
    - ports:
        - {port: grpc}
        {{- if (include "gymwire.ports" $ | fromYaml).direct }}
        - {port: direct}
        {{- end }}
      from: {{- toYaml . | nindent 8 }}
    {{- end }}
    {{- with .Values.networkPolicy.scrapers }}
    - ports: [{port: metrics}]
      from: {{- toYaml . | nindent 8 }}
    {{- end }}
  {{- with .Values.networkPolicy.egress }}
  egress: {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}
