apiVersion: batch/v1
kind: Job
metadata:
  name: migrate
  labels: { app: migrate }
spec:
  backoffLimit: 4
  template:
    spec:
      restartPolicy: Never
      enableServiceLinks: false
      securityContext: { runAsNonRoot: true, runAsUser: 10001 }
      containers:
        - name: migrate
          image: proj
          envFrom: [{ secretRef: { name: taskqueues } }]
          command: [taskqueues, -A, proj, migrate]
          resources:
            requests: { cpu: 100m, memory: 256Mi }
