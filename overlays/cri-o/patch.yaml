# CRI-O's socket in place of containerd's. The daemon finds it there by itself.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: pod-checkpointer
  namespace: kube-system
spec:
  template:
    spec:
      containers:
        - name: pod-checkpointer
          volumeMounts:
            - mountPath: /run/containerd
              $patch: delete
            - name: runtime
              mountPath: /run/crio
              readOnly: true
              mountPropagation: HostToContainer
      volumes:
        - name: runtime
          hostPath:
            path: /run/crio
