apiVersion: apps/v1
kind: Deployment
metadata:
  name: relay
spec:
  replicas: 2
  selector:
    matchLabels: { app: relay }
  template:
    metadata:
      labels: { app: relay }
    spec:
      enableServiceLinks: false
      securityContext: { runAsNonRoot: true, runAsUser: 10001 }
      containers:
        - name: relay
          image: proj
          envFrom: [{ secretRef: { name: taskqueues } }]
          command: [taskqueues, -A, proj, relay]
          resources:
            requests: { cpu: 100m, memory: 256Mi }
          # This asks the database. As a liveness probe, it would restart the pod in every outage.
          readinessProbe:
            exec: { command: [taskqueues, status, --here, relay] }
            periodSeconds: 30
            timeoutSeconds: 15
