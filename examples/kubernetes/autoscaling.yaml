apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: gpu-workers
spec:
  scaleTargetRef: { name: gpu-workers }
  minReplicaCount: 0
  maxReplicaCount: 20
  triggers:
    - type: prometheus
      metadata:
        serverAddress: http://prometheus.monitoring.svc:9090
        # How many of the pool's jobs should run at once. The series is absent before its first job,
        # and while Flower cannot read PostgreSQL. Only the first case may count as 0.
        query: max(taskqueues_needed_places{pool="farm"}) or 0 * max(taskqueues_up == 1)
        # An empty answer is then an error, and KEDA leaves the pods as they are.
        ignoreNullValues: "false"
        # Jobs for each pod: the worker's --concurrency.
        threshold: "1"
