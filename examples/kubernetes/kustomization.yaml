apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
images:
  - { name: proj, newName: registry.example.com/proj, newTag: "1.0" }
resources:
  - migrate.yaml
  - relay.yaml
  - beat.yaml
  - system-workers.yaml
  - gpu-workers.yaml
  - flower.yaml
  - autoscaling.yaml
