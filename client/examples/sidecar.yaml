# Untested: it has not been run on a cluster. Native sidecars need Kubernetes 1.29.
# Batches travel in memfds over the socket, so the containers share only that folder. Both run as
# one user, who may then name any source.
apiVersion: v1
kind: Pod
metadata:
  name: training
spec:
  restartPolicy: Never
  securityContext: {runAsUser: 1000, runAsGroup: 1000, fsGroup: 1000}
  initContainers:
    - name: echod
      image: echod
      restartPolicy: Always
      args: [--memory, 12G]
      resources:
        limits: {cpu: 16, memory: 16Gi}
      startupProbe:
        exec: {command: [echoctl, status, --runtime-dir, /run/echod]}
        periodSeconds: 1
        failureThreshold: 30
      volumeMounts:
        - {name: sockets, mountPath: /run/echod}
        - {name: state, mountPath: /var/lib/echod}
        - {name: data, mountPath: /data, readOnly: true}
  containers:
    - name: trainer
      image: your-trainer
      env:
        - {name: ECHOD_DIR, value: /run/echod}
      resources:
        limits: {nvidia.com/gpu: 1}
      volumeMounts:
        - {name: sockets, mountPath: /run/echod}
  volumes:
    - {name: sockets, emptyDir: {medium: Memory}}
    - {name: state, emptyDir: {}}
    - {name: data, persistentVolumeClaim: {claimName: your-data}}
