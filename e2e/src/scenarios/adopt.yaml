# A checkpointer deployed with the flags, mounts, role and kubeconfig that bootkube gives its own,
# but for the image, a shorter grace period, and today's label for a master.
- apiVersion: v1
  kind: ServiceAccount
  metadata: {name: pod-checkpointer}
- apiVersion: rbac.authorization.k8s.io/v1
  kind: Role
  metadata: {name: pod-checkpointer}
  rules:
    - {apiGroups: [""], resources: [pods], verbs: [get, watch, list]}
    - {apiGroups: [""], resources: [secrets, configmaps], verbs: [get]}
- apiVersion: rbac.authorization.k8s.io/v1
  kind: RoleBinding
  metadata: {name: pod-checkpointer}
  roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: pod-checkpointer}
  subjects: [{kind: ServiceAccount, name: pod-checkpointer, namespace: kube-system}]
- apiVersion: v1
  kind: ConfigMap
  metadata: {name: kubeconfig-in-cluster}
  data:
    kubeconfig: |
      apiVersion: v1
      clusters:
        - name: local
          cluster:
            server: https://ADDRESS:6443
            certificate-authority: /var/run/secrets/kubernetes.io/serviceaccount/ca.crt
      users:
        - name: service-account
          user:
            tokenFile: /var/run/secrets/kubernetes.io/serviceaccount/token
      contexts:
        - context: {cluster: local, user: service-account}
- apiVersion: apps/v1
  kind: DaemonSet
  metadata: {name: pod-checkpointer}
  spec:
    selector:
      matchLabels: {k8s-app: pod-checkpointer}
    template:
      metadata:
        labels: {k8s-app: pod-checkpointer}
        annotations: {checkpointer.alpha.coreos.com/checkpoint: "true"}
      spec:
        serviceAccountName: pod-checkpointer
        hostNetwork: true
        nodeSelector: {node-role.kubernetes.io/control-plane: ""}
        tolerations: [{key: node-role.kubernetes.io/control-plane, operator: Exists}]
        containers:
          - name: pod-checkpointer
            image: IMAGE
            command:
              - /checkpoint
              - --v=4
              - -lock-file=/var/run/lock/pod-checkpointer.lock
              - --kubeconfig=/etc/checkpointer/kubeconfig
              - --checkpoint-grace-period=5s
            env:
              - {name: NODE_NAME, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
              - {name: POD_NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
              - {name: POD_NAMESPACE, valueFrom: {fieldRef: {fieldPath: metadata.namespace}}}
            volumeMounts:
              - {name: kubeconfig, mountPath: /etc/checkpointer}
              - {name: etc-kubernetes, mountPath: /etc/kubernetes}
              - {name: var-run, mountPath: /var/run}
        volumes:
          - {name: kubeconfig, configMap: {name: kubeconfig-in-cluster}}
          - {name: etc-kubernetes, hostPath: {path: /etc/kubernetes}}
          - {name: var-run, hostPath: {path: /var/run}}
