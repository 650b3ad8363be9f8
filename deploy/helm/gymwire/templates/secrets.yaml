{{- $wanted := dict }}
{{- if and .Values.token.enabled (not .Values.token.existingSecret) }}
{{- $_ := set $wanted (include "gymwire.tokenSecret" .) .Values.token.key }}
{{- end }}
{{- if not .Values.snapshotKey.existingSecret }}
{{- $_ := set $wanted (include "gymwire.snapshotKeySecret" .) .Values.snapshotKey.key }}
{{- end }}
{{- range $name, $key := $wanted }}
{{- $kept := (lookup "v1" "Secret" $.Release.Namespace $name).data | default dict }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ $name }}
  namespace: {{ $.Release.Namespace | quote }}
  labels: {{- include "gymwire.labels" $ | nindent 4 }}
  annotations:
    # Saved snapshots, and clients that hold the token, outlive the release.
    helm.sh/resource-policy: keep
type: Opaque
data: {{- merge $kept (dict $key (randAlphaNum 48 | b64enc)) | toYaml | nindent 2 }}
{{- end }}
