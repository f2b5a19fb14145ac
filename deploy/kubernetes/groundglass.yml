# Needs the image from the Dockerfile, and a Secret named `groundglass`. docs/scaling.md has the steps.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: groundglass
spec:
  # No `replicas`: applying the file again would undo the autoscaler's choice.
  selector:
    matchLabels: {app: groundglass}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  template:
    metadata:
      labels: {app: groundglass}
      annotations: {prometheus.io/scrape: "true", prometheus.io/port: "8000"}
    spec:
      # The pause below, and then GROUNDGLASS_TIMEOUT_SECONDS for the requests that it holds.
      terminationGracePeriodSeconds: 320
      automountServiceAccountToken: false
      # They would set GROUNDGLASS_PORT and the like, from the Service's name.
      enableServiceLinks: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {app: groundglass}
      containers:
        - name: groundglass
          image: groundglass
          ports:
            - {name: http, containerPort: 8000}
          envFrom:
            - secretRef: {name: groundglass}
          env:
            # By name too, so that a pod cannot start on a database of its own, which would end with it.
            - name: GROUNDGLASS_DATABASE_URL
              valueFrom:
                secretKeyRef: {name: groundglass, key: GROUNDGLASS_DATABASE_URL}
            - {name: GROUNDGLASS_MODEL_STORE, value: /probes}
            # PyTorch would otherwise start a thread for each of the node's cores.
            - name: OMP_NUM_THREADS
              valueFrom:
                resourceFieldRef: {resource: requests.cpu}
          resources:
            requests: {cpu: "2", memory: 5Gi}
            limits: {cpu: "2", memory: 5Gi}
          # A pod's first start downloads the model.
          startupProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            failureThreshold: 180
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 5
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 10
            failureThreshold: 6
          lifecycle:
            # Until the Service has stopped sending requests here.
            preStop:
              exec:
                command: [sleep, "10"]
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: tmp, mountPath: /tmp}
            - {name: probes, mountPath: /probes}
      volumes:
        - {name: data, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
        - name: probes
          persistentVolumeClaim: {claimName: groundglass-probes}
---
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: groundglass-probes
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests: {storage: 1Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: groundglass
spec:
  selector: {app: groundglass}
  ports:
    - {name: http, port: 8000, targetPort: http}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: groundglass
spec:
  maxUnavailable: 1
  selector:
    matchLabels: {app: groundglass}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: groundglass
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: groundglass}
  minReplicas: 2
  maxReplicas: 40
  metrics:
    # Not CPU, which audits fill whenever a replica is idle. A mean of 2 held requests is a load of about 75%.
    - type: Pods
      pods:
        metric: {name: groundglass_queue_depth}
        target: {type: AverageValue, averageValue: "2"}
  behavior:
    scaleDown: {stabilizationWindowSeconds: 600}
