# For apiservers that share a port. One that stops removes its node's address from the `kubernetes`
# Service, though the other still serves there. This refuses that when it is the last address.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: pod-checkpointer-keep-endpoint
spec:
  failurePolicy: Ignore
  matchConstraints:
    namespaceSelector:
      matchLabels:
        kubernetes.io/metadata.name: default
    resourceRules:
      - apiGroups: ["", discovery.k8s.io]
        apiVersions: [v1]
        operations: [UPDATE]
        resources: [endpoints, endpointslices]
        resourceNames: [kubernetes]
  matchConditions:
    - name: by-an-apiserver
      expression: request.userInfo.username == 'system:apiserver'
  validations:
    - expression: >-
        ['subsets', 'endpoints'].exists(list,
        list in dyn(object) && dyn(object)[list] != null && size(dyn(object)[list]) > 0)
      message: another apiserver may still serve on this address
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: pod-checkpointer-keep-endpoint
spec:
  policyName: pod-checkpointer-keep-endpoint
  validationActions: [Deny]
