# Each container runs report.sh, whose first argument names its report. The scenario adds what all
# the pods share: the annotation, the node, the image and the folder of reports.
apiVersion: v1
kind: Secret
metadata: {name: keys}
stringData:
  PASSWORD: "p4ss $(PLAIN) $$ \"quoted\"\nsecond line"
  SHARED: from-the-secret
  2nd.secret: odd-secret
---
apiVersion: v1
kind: ConfigMap
metadata: {name: settings}
data:
  PLAIN: plain
  SHARED: from-the-map
  DOLLARS: $(PLAIN) $$ $
  .hidden: ""
binaryData: {blob: /wD+}
---
apiVersion: v1
kind: ConfigMap
metadata: {name: odd}
data: {1st: odd-name}
---
# The longest name for which the kubelet can make a log folder, with dots in it.
apiVersion: v1
kind: Pod
metadata:
  name: files.a-name-that-is-long.012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567890123456789012345678901234567800000000000
  labels: {app: files, tier: front}
  annotations: {note: "two\nlines"}
spec:
  containers:
    - name: files
      args: [files]
      resources: {requests: {cpu: 15m, memory: 10Mi}, limits: {memory: 100Mi}}
      volumeMounts:
        - {name: whole, mountPath: /seen/whole}
        - {name: items, mountPath: /seen/whole/nested/inside}
        - {name: items, mountPath: /seen/one-file, subPath: deep/er/password}
        - {name: items, mountPath: /seen/one-folder, subPath: deep}
        - {name: absent, mountPath: /seen/absent}
        - {name: projected, mountPath: /seen/projected}
        - {name: projected, mountPath: /seen/one-token, subPath: auth/token}
        - {name: projected, mountPath: /seen/auth, subPath: auth}
        - {name: about, mountPath: /seen/about}
  volumes:
    - name: whole
      configMap: {name: settings}
    - name: items
      secret:
        secretName: keys
        optional: true
        defaultMode: 0440
        items:
          - {key: PASSWORD, path: deep/er/password}
          - {key: PASSWORD, path: again, mode: 0755}
          - {key: absent, path: absent}
    - name: absent
      secret: {secretName: absent, optional: true}
    - name: projected
      projected:
        defaultMode: 0444
        sources:
          - secret: {name: keys}
          - configMap: {name: settings}
          - configMap: {name: absent, optional: true}
          - serviceAccountToken: {path: auth/token, audience: vault, expirationSeconds: 600}
          - downwardAPI: {items: [{path: auth/name, fieldRef: {fieldPath: metadata.name}}]}
    - name: about
      downwardAPI:
        items:
          - {path: uid, mode: 0400, fieldRef: {fieldPath: metadata.uid}}
          - {path: labels, fieldRef: {fieldPath: metadata.labels}}
          - {path: note, fieldRef: {fieldPath: "metadata.annotations['note']"}}
          - {path: cpu/request, resourceFieldRef: {containerName: files, resource: requests.cpu, divisor: 1m}}
          - {path: cpu/limit, resourceFieldRef: {containerName: files, resource: limits.cpu}}
          - {path: memory, mode: 0440, resourceFieldRef: {containerName: files, resource: limits.memory, divisor: 1Mi}}
---
apiVersion: v1
kind: Pod
metadata: {name: group}
spec:
  securityContext: {fsGroup: 2000, runAsUser: 1000}
  containers:
    - name: group-first
      args: [group-first]
      volumeMounts:
        - {name: private, mountPath: /seen/private}
    - name: group-second
      args: [group-second]
      securityContext: {runAsUser: 1001}
      volumeMounts:
        - {name: private, mountPath: /seen/private}
  volumes:
    - name: private
      secret:
        secretName: keys
        defaultMode: 0400
        items: [{key: PASSWORD, path: in/password}]
---
# The user owns its token, and may not read the Secret. Its container is locked down.
apiVersion: v1
kind: Pod
metadata: {name: user}
spec:
  securityContext: {runAsUser: 1000}
  containers:
    - name: user
      args: [user]
      envFrom: [{secretRef: {name: keys}}]
      securityContext: {readOnlyRootFilesystem: true, capabilities: {drop: [ALL]}}
      volumeMounts:
        - {name: private, mountPath: /seen/private}
  volumes:
    - name: private
      secret: {secretName: keys, defaultMode: 0400}
---
apiVersion: v1
kind: Pod
metadata:
  name: variables
  labels: {app: variables}
  annotations: {checkpointer.alpha.coreos.com/checkpoint: "True"}
spec:
  initContainers:
    - name: init
      command: [sh, /reports/.script, init-once, $(PASSWORD)]
      envFrom: [{secretRef: {name: keys}}]
    - name: sidecar
      restartPolicy: Always
      args: [sidecar, $(1st)]
      envFrom: [{configMapRef: {name: odd}}]
  containers:
    - name: inlined
      args: [inlined, $(DOLLARS), $$(PLAIN), $(UNKNOWN), $(NAME)]
      resources: {requests: {cpu: 15m}, limits: {memory: 100Mi}}
      envFrom:
        - configMapRef: {name: settings}
        - {prefix: P_, configMapRef: {name: settings}}
        - secretRef: {name: absent, optional: true}
      env:
        - {name: PLAIN, value: $(PLAIN) and $$(PLAIN) and $(LATER)}
        - {name: LATER, valueFrom: {configMapKeyRef: {name: settings, key: DOLLARS}}}
        - {name: SHARED, valueFrom: {configMapKeyRef: {name: settings, key: blob, optional: true}}}
        - {name: NAME, valueFrom: {fieldRef: {fieldPath: metadata.name}}}
        - {name: POD_UID, valueFrom: {fieldRef: {fieldPath: metadata.uid}}}
        - {name: APP, valueFrom: {fieldRef: {fieldPath: "metadata.labels['app']"}}}
        - {name: ACCOUNT, valueFrom: {fieldRef: {fieldPath: spec.serviceAccountName}}}
        - {name: NODE, valueFrom: {fieldRef: {fieldPath: spec.nodeName}}}
        - {name: IP, valueFrom: {fieldRef: {fieldPath: status.podIP}}}
        - {name: CPU, valueFrom: {resourceFieldRef: {resource: requests.cpu, divisor: 1m}}}
        - {name: MEMORY, valueFrom: {resourceFieldRef: {resource: requests.memory}}}
        - {name: CPU_LIMIT, valueFrom: {resourceFieldRef: {resource: limits.cpu}}}
      readinessProbe:
        exec: {command: [sh, /reports/.script, inlined-probe-once, $(SHARED), $(LATER), $(P_PLAIN), $(PLAIN)]}
        timeoutSeconds: 30
      volumeMounts:
        - {name: settings, mountPath: /seen/chosen, subPathExpr: $(APP)}
    - name: launched
      args: [launched, --password=$(PASSWORD), $$(PASSWORD), $(URL), $(PATH), ""]
      envFrom:
        - configMapRef: {name: settings}
        - secretRef: {name: keys}
      env:
        - {name: IP, valueFrom: {fieldRef: {fieldPath: status.hostIP}}}
        - {name: IP, value: "[$(IP)]"}
        - {name: KEY, valueFrom: {secretKeyRef: {name: keys, key: SHARED}}}
        - {name: URL, value: "https://$(KEY)@$(IP)/$$"}
      readinessProbe:
        exec: {command: [sh, /reports/.script, launched-probe-once, $(KEY), $(URL), $(PASSWORD)]}
        timeoutSeconds: 30
      lifecycle:
        postStart:
          exec: {command: [sh, /reports/.script, launched-hook-once, $(KEY), $$]}
  volumes:
    - name: settings
      configMap: {name: settings, items: [{key: PLAIN, path: variables/plain}]}
---
apiVersion: apps/v1
kind: StatefulSet
metadata: {name: stateful}
spec:
  serviceName: peers
  selector: {matchLabels: {app: stateful}}
  template:
    metadata: {labels: {app: stateful}}
    spec:
      hostNetwork: false
      # A kubelet up to 1.34 would refuse a static pod for the search domains, the resize policy, the
      # variable's name and the sleep.
      dnsConfig: {searches: [_peers.example, .]}
      initContainers:
        - name: resized
          args: [resized, $(9 lives)]
          env: [{name: 9 lives, valueFrom: {fieldRef: {fieldPath: status.hostIP}}}]
          restartPolicy: Always
          resizePolicy: [{resourceName: cpu, restartPolicy: NotRequired}]
      containers:
        - name: stateful
          args: [stateful]
          lifecycle: {preStop: {sleep: {seconds: 0}}}
