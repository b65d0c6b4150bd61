apiVersion: apps/v1
kind: Deployment
metadata:
  name: gpu-workers
spec:
  # There is no `replicas`, since the autoscaler sets it.
  selector:
    matchLabels: { app: gpu-workers }
  template:
    metadata:
      labels: { app: gpu-workers }
    spec:
      # How long a pod that is removed may finish its jobs. Make it longer than your longest job.
      terminationGracePeriodSeconds: 3600
      tolerations: [{ key: nvidia.com/gpu, operator: Exists, effect: NoSchedule }]
      enableServiceLinks: false
      securityContext: { runAsNonRoot: true, runAsUser: 10001 }
      containers:
        - name: worker
          image: proj
          envFrom: [{ secretRef: { name: taskqueues } }]
          # No shell comes first, so that SIGTERM reaches the worker. It needs no init as PID 1.
          command: [celery, -A, proj, worker]
          args:
            - --hostname=gpu@%h
            - --dimension=pool=farm
            - --dimension=gpu=nvidia
            - --device=gpu=0  # a container numbers its own GPUs from 0
            - --concurrency=1
            - --loglevel=INFO
            - --task-events
            - --without-mingle
            - --without-gossip
          resources:
            requests: { cpu: "2", memory: 8Gi }
            limits: { nvidia.com/gpu: 1 }
          # `taskqueues alive` needs neither PostgreSQL nor Redis, so an outage restarts no worker.
          startupProbe:
            exec: { command: [taskqueues, alive] }
            periodSeconds: 5
            timeoutSeconds: 5
            failureThreshold: 60
          livenessProbe:
            exec: { command: [taskqueues, alive] }
            periodSeconds: 20
            timeoutSeconds: 5
            failureThreshold: 3
            # A stuck worker may never finish its warm shutdown, so do not wait as long for it.
            terminationGracePeriodSeconds: 60
          # The worker keeps the file that the probes read in /tmp, which must be writable.
          volumeMounts: [{ name: tmp, mountPath: /tmp }]
      volumes: [{ name: tmp, emptyDir: {} }]
