apiVersion: v1
kind: Pod
metadata:
  name: web-SUFFIX
  generateName: web-
  namespace: default
  uid: uid-SUFFIX
  resourceVersion: "GENERATION"
  finalizers: [example.com/hold]
  labels:
    app: web
    controller-revision-hash: hash-GENERATION
    pod-template-generation: "GENERATION"
  annotations:
    checkpointer.alpha.coreos.com/checkpoint: "true"
    cni.projectcalico.org/containerID: SUFFIX
    container.apparmor.security.beta.kubernetes.io/main: unconfined
  ownerReferences:
    - {apiVersion: apps/v1, kind: DaemonSet, name: web, uid: owner, controller: true}
spec:
  affinity:
    nodeAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        nodeSelectorTerms:
          - matchFields: [{key: metadata.name, operator: In, values: [node-SUFFIX]}]
  containers:
    - name: main
      image: app
      imagePullPolicy: Always
      command: [run, --key=$(KEY)]
      env:
        - {name: NAME, valueFrom: {fieldRef: {apiVersion: v1, fieldPath: metadata.name}}}
        - {name: IP, valueFrom: {fieldRef: {apiVersion: v1, fieldPath: status.podIP}}}
        - {name: KEY, valueFrom: {secretKeyRef: {name: tls, key: tls.key}}}
      ports: [{name: https, containerPort: 8443, hostPort: 8443, protocol: TCP}]
      readinessProbe: {httpGet: {port: https, path: /readyz}}
      resources: {requests: {cpu: 250m, memory: 64Mi}, limits: {memory: 1Gi}}
      volumeMounts:
        - {name: about, mountPath: /about}
        - name: kube-api-access-SUFFIX
          mountPath: /var/run/secrets/kubernetes.io/serviceaccount
          readOnly: true
  dnsPolicy: ClusterFirst
  hostNetwork: true
  nodeName: node-SUFFIX
  nodeSelector: {node-role.kubernetes.io/control-plane: ""}
  preemptionPolicy: PreemptLowerPriority
  priority: 2000001000
  priorityClassName: system-node-critical
  restartPolicy: Always
  schedulerName: default-scheduler
  serviceAccount: web
  serviceAccountName: web
  tolerations: [{operator: Exists}]
  volumes:
    - name: about
      downwardAPI:
        items:
          - {path: uid, fieldRef: {fieldPath: metadata.uid}}
          - {path: labels, fieldRef: {fieldPath: metadata.labels}}
          - {path: annotations, fieldRef: {fieldPath: metadata.annotations}}
    - name: kube-api-access-SUFFIX
      projected:
        defaultMode: 420
        sources:
          - serviceAccountToken: {expirationSeconds: 3607, path: token}
          - configMap: {name: kube-root-ca.crt, items: [{key: ca.crt, path: ca.crt}]}
          - downwardAPI: {items: [{path: namespace, fieldRef: {fieldPath: metadata.namespace}}]}
status:
  hostIP: 192.0.2.1
  podIP: 192.0.2.1
