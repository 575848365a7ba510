# The base of the overlays in ../overlays.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - pod-checkpointer.yaml
