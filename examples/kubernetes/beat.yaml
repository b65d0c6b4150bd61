apiVersion: apps/v1
kind: Deployment
metadata:
  name: beat
spec:
  # A second beat does the library's entries no harm, but would send your own beat_schedule's twice.
  replicas: 1
  strategy: { type: Recreate }
  selector:
    matchLabels: { app: beat }
  template:
    metadata:
      labels: { app: beat }
    spec:
      enableServiceLinks: false
      securityContext: { runAsNonRoot: true, runAsUser: 10001 }
      containers:
        - name: beat
          image: proj
          envFrom: [{ secretRef: { name: taskqueues } }]
          command: [celery, -A, proj, beat, --loglevel=INFO, "--scheduler=celery.beat:Scheduler"]
          resources:
            requests: { cpu: 100m, memory: 256Mi }
          # This asks the database. As a liveness probe, it would restart the pod in every outage.
          readinessProbe:
            exec: { command: [taskqueues, status, --here, beat] }
            periodSeconds: 30
            timeoutSeconds: 15
