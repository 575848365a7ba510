# Repeat this Role and its binding for each further namespace in --namespaces.
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: pod-checkpointer
  namespace: kube-system
rules:
  # It deletes only its own pod, to see that a new scheduler or controller manager replaces it.
  - apiGroups: [""]
    resources: [pods]
    verbs: [list, watch, delete]
  # For the readiness gate of a parent that shares its port.
  - apiGroups: [""]
    resources: [pods/status]
    verbs: [patch]
  # One object at a time, so resourceNames can narrow this to those that the parents use.
  - apiGroups: [""]
    resources: [secrets, configmaps]
    verbs: [list, watch]
  # Only for parents that mount a token. resourceNames can narrow this too.
  - apiGroups: [""]
    resources: [serviceaccounts/token]
    verbs: [create]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: pod-checkpointer
  namespace: kube-system
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: pod-checkpointer
subjects:
  - kind: ServiceAccount
    name: pod-checkpointer
    namespace: kube-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: pod-checkpointer
rules:
  - apiGroups: [""]
    resources: [nodes]
    verbs: [get]
  # To see whether another apiserver serves, and whether etcd's data was lost.
  - apiGroups: [""]
    resources: [endpoints, services]
    resourceNames: [kubernetes]
    verbs: [get, list, watch]
  # Only for parents that project one.
  - apiGroups: [certificates.k8s.io]
    resources: [clustertrustbundles]
    verbs: [list, watch]
  # The status annotation and the condition.
  - apiGroups: [""]
    resources: [nodes/status]
    verbs: [patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: pod-checkpointer
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: pod-checkpointer
subjects:
  - kind: ServiceAccount
    name: pod-checkpointer
    namespace: kube-system
