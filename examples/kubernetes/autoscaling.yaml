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
        # How many of the pool's jobs should run at once. `job` is the scrape job's name.
        query: max(taskqueues_needed_places{job="taskqueues", pool="farm"})
        # Keep this line. The query has no answer while Flower or PostgreSQL is down. That is then
        # an error, and KEDA leaves the pods as they are. By default it would remove them all.
        ignoreNullValues: "false"
        # Jobs for each pod: the worker's --concurrency.
        threshold: "1"
