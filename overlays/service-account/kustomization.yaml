apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - ../../manifests
  - identity.yaml
  - rbac.yaml
patches:
  - path: patch.yaml
