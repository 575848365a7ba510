# Metrics on every IPv4 address of the node, with no authentication. They name workloads, and hold no Secret.
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: pod-checkpointer
  namespace: kube-system
spec:
  template:
    metadata:
      annotations:
        prometheus.io/scrape: "true"
        prometheus.io/port: "10271"
    spec:
      containers:
        - name: pod-checkpointer
          args:
            - --listen-address=0.0.0.0:10271
          ports:
            - name: metrics
              containerPort: 10271
