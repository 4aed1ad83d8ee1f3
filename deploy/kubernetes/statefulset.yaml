# A StatefulSet, so that a pod which is replaced gets its volume back, with the revocations in it.
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: doorbell
spec:
  replicas: 3
  selector:
    matchLabels:
      app.kubernetes.io/name: doorbell
  serviceName: doorbell-internal
  # No pod needs another in order to start.
  podManagementPolicy: Parallel
  updateStrategy:
    rollingUpdate:
      # A cluster without the feature MaxUnavailableStatefulSet replaces one pod at a time.
      maxUnavailable: 20%
  template:
    metadata:
      labels:
        app.kubernetes.io/name: doorbell
    spec:
      # The preStop sleep, shutdown.timeout, and five seconds to spare.
      terminationGracePeriodSeconds: 25
      # The Services would otherwise set DOORBELL_PORT and the like, which look like configuration.
      enableServiceLinks: false
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        # The image's group, which may then write to the volume.
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile:
          type: RuntimeDefault
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              app.kubernetes.io/name: doorbell
      containers:
        - name: doorbell
          image: doorbell
          env:
            # The volume's top folder belongs to root, so the gateway makes a private one inside it.
            - { name: STATE_DIRECTORY, value: /var/lib/doorbell/state }
          envFrom:
            - secretRef:
                name: doorbell
          ports:
            - { name: public, containerPort: 8000 }
            - { name: internal, containerPort: 9000 }
          readinessProbe:
            httpGet: { path: /ready, port: internal }
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 3
          # Patient, because a restart drops every client of the pod.
          livenessProbe:
            httpGet: { path: /health, port: internal }
            periodSeconds: 10
            timeoutSeconds: 5
            failureThreshold: 6
          lifecycle:
            # TERM makes the pod refuse newcomers, so let the balancers forget it first.
            preStop:
              sleep:
                seconds: 5
          # No CPU limit, since throttling stalls every client of a reactor.
          resources:
            requests: { cpu: "1", memory: 2Gi }
            limits: { memory: 2Gi }
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities:
              drop: [ALL]
          volumeMounts:
            - { name: config, mountPath: /etc/doorbell, readOnly: true }
            - { name: state, mountPath: /var/lib/doorbell }
      volumes:
        - name: config
          configMap:
            name: doorbell
  volumeClaimTemplates:
    - metadata:
        name: state
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: { storage: 1Gi }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: doorbell
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      app.kubernetes.io/name: doorbell
