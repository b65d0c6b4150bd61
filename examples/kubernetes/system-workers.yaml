apiVersion: apps/v1
kind: Deployment
metadata:
  name: system-workers
spec:
  replicas: 2
  selector:
    matchLabels: { app: system-workers }
  template:
    metadata:
      labels: { app: system-workers }
    spec:
      terminationGracePeriodSeconds: 120
      enableServiceLinks: false
      securityContext: { runAsNonRoot: true, runAsUser: 10001 }
      containers:
        - name: worker
          image: proj
          envFrom: [{ secretRef: { name: taskqueues } }]
          # No shell comes first, so that SIGTERM reaches the worker. It needs no init as PID 1.
          command: [celery, -A, proj, worker]
          args:
            - --hostname=system@%h
            - --queues=update-bot-matches,rescan-matching-task-sets,taskqueues-system
            - --concurrency=2
            - --loglevel=INFO
            - --task-events
            - --without-mingle
            - --without-gossip
          resources:
            requests: { cpu: 100m, memory: 512Mi }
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
