# A service account in place of the kubelet's credential.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: pod-checkpointer
  namespace: kube-system
spec:
  template:
    spec:
      serviceAccountName: pod-checkpointer
      containers:
        - name: pod-checkpointer
          args:
            - --kubeconfig=/etc/pod-checkpointer/kubeconfig
          volumeMounts:
            - mountPath: /var/lib/kubelet/pki
              $patch: delete
            - name: identity
              mountPath: /etc/pod-checkpointer
              readOnly: true
      volumes:
        - name: kubelet-pki
          $patch: delete
        - name: identity
          projected:
            sources:
              - configMap:
                  name: pod-checkpointer
              - secret:
                  name: pod-checkpointer
