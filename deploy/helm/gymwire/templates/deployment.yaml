{{- include "gymwire.check" . -}}
{{- $ports := include "gymwire.ports" . | fromYaml -}}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "gymwire.name" . }}
  namespace: {{ .Release.Namespace | quote }}
  labels: {{- include "gymwire.labels" . | nindent 4 }}
spec:
  {{- if and (hasKey .Values "replicas") (not .Values.autoscaling.enabled) }}
  replicas: {{ int .Values.replicas }}
  {{- else }}
  {{- /* An upgrade that takes this field away resets it to 1, so the number of the moment is kept. */}}
  {{- with lookup "apps/v1" "Deployment" .Release.Namespace (include "gymwire.name" .) }}
  replicas: {{ max .spec.replicas 1 }}
  {{- end }}
  {{- end }}
  minReadySeconds: {{ int .Values.minReadySeconds }}
  progressDeadlineSeconds: {{ add .Values.minReadySeconds .Values.startupSeconds 600 }}
  strategy:
    type: RollingUpdate
    # The slots of a draining pod need somewhere to go.
    rollingUpdate:
      maxUnavailable: 0
      maxSurge: {{ .Values.maxSurge }}
  selector:
    matchLabels: {{- include "gymwire.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (include "gymwire.selector" . | fromYaml) (.Values.podLabels | default dict) | toYaml | nindent 8 }}
      annotations: {{- merge (dict "checksum/config" (sha256sum (.Values.config | default ""))) (.Values.podAnnotations | default dict) | toYaml | nindent 8 }}
    spec:
      # The preStop delay counts against it, and the server needs a moment to stop its workers.
      terminationGracePeriodSeconds: {{ add .Values.drain.delaySeconds .Values.drain.seconds 10 }}
      automountServiceAccountToken: false
      # A Service named gymwire would otherwise set GYMWIRE_PORT.
      enableServiceLinks: false
      securityContext: {{- toYaml .Values.podSecurityContext | nindent 8 }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets:
        {{- range . }}
        - name: {{ quote . }}
        {{- end }}
      {{- end }}
      {{- range $field := list "serviceAccountName" "priorityClassName" "runtimeClassName" "nodeSelector" "tolerations" "affinity" }}
      {{- with index $.Values $field }}
      {{ $field }}: {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- end }}
      topologySpreadConstraints:
        {{- with .Values.topologySpreadConstraints }}
        {{- toYaml . | nindent 8 }}
        {{- else }}
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "gymwire.selector" . | nindent 14 }}
        {{- end }}
      containers:
        - name: server
          image: {{ include "gymwire.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [tini, -s, --, gymwire, serve]
          env: {{- include "gymwire.env" . | trim | nindent 12 }}
          {{- with .Values.envFrom }}
          envFrom: {{- toYaml . | nindent 12 }}
          {{- end }}
          ports:
            {{- range $name, $port := $ports }}
            - {name: {{ $name }}, containerPort: {{ int $port }}}
            {{- end }}
          # The kubelet sends neither TLS nor a token, so it asks on the health port.
          startupProbe:
            grpc: {port: {{ int $ports.health }}, service: liveness}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: {{ div (add1 .Values.startupSeconds) 2 }}
          readinessProbe:
            grpc: {port: {{ int $ports.health }}}
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 2
          # Patient, because a restart costs every slot in the pod and busy workers can throttle it.
          livenessProbe:
            grpc: {port: {{ int $ports.health }}, service: liveness}
            periodSeconds: 10
            timeoutSeconds: 10
            failureThreshold: 6
          {{- with .Values.drain.delaySeconds }}
          lifecycle:
            preStop:
              sleep: {seconds: {{ int . }}}
          {{- end }}
          terminationMessagePolicy: FallbackToLogsOnError
          {{- with .Values.resources }}
          resources: {{- toYaml . | nindent 12 }}
          {{- end }}
          securityContext: {{- toYaml .Values.securityContext | nindent 12 }}
          volumeMounts:
            - {name: tmp, mountPath: /tmp}
            {{- if .Values.config }}
            - {name: config, mountPath: /etc/gymwire/config, readOnly: true}
            {{- end }}
            {{- if .Values.tls.existingSecret }}
            - {name: tls, mountPath: /etc/gymwire/tls, readOnly: true}
            {{- end }}
            {{- with .Values.volumeMounts }}
            {{- toYaml . | nindent 12 }}
            {{- end }}
      volumes:
        - name: tmp
          emptyDir: {sizeLimit: {{ .Values.tmpSize | quote }}}
        {{- if .Values.config }}
        - name: config
          configMap: {name: {{ include "gymwire.name" . }}}
        {{- end }}
        {{- with .Values.tls.existingSecret }}
        - name: tls
          secret:
            secretName: {{ quote . }}
            defaultMode: 288 # 0440, for the pod's fsGroup
        {{- end }}
        {{- with .Values.volumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
