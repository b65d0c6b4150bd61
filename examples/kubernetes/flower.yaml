apiVersion: apps/v1
kind: Deployment
metadata:
  name: flower
spec:
  replicas: 1
  selector:
    matchLabels: { app: flower }
  template:
    metadata:
      labels: { app: flower }
    spec:
      enableServiceLinks: false
      securityContext: { runAsNonRoot: true, runAsUser: 10001 }
      containers:
        - name: flower
          image: proj
          envFrom: [{ secretRef: { name: taskqueues } }]
          # It serves the metrics for the autoscaler. They need a login too, from the secret's
          # FLOWER_BASIC_AUTH. README.md has the scrape job.
          command: [taskqueues, -A, proj, flower, --address=0.0.0.0, --port=5555]
          ports: [{ name: http, containerPort: 5555 }]
          resources:
            requests: { cpu: 100m, memory: 256Mi }
          readinessProbe:
            httpGet: { path: /healthcheck, port: http }
