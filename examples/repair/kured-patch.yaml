# A patch for the DaemonSet of kured's own manifest. kured reads no condition, so a second container turns
# TrainingRebootNeeded into a file. It may read nodes as kured does. See docs/repair-systems.md.
spec:
  template:
    spec:
      # The tolerations and the command replace those that are there, so add your own to them.
      tolerations:
        - {key: node-role.kubernetes.io/control-plane, effect: NoSchedule}
        - {key: nvidia.com/gpu, operator: Exists, effect: NoSchedule}
        - {key: trainready.io/unhealthy, operator: Exists, effect: NoSchedule}
      containers:
        - name: kured
          command: [/usr/bin/kured, --reboot-sentinel=/asked/reboot, --period=2m]
          volumeMounts:
            - {name: asked, mountPath: /asked, readOnly: true}
        - name: trainready
          image: docker.io/alpine/kubectl:1.34.1 # Any image with sh and kubectl.
          workingDir: /asked
          env:
            - name: NODE
              valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
          command:
            - sh
            - -ec
            - |
              read -r boot </proc/sys/kernel/random/boot_id
              fields='{.status.conditions[?(@.type=="TrainingRebootNeeded")].status}'
              fields="$fields"' {.metadata.annotations.trainready\.io/repair}'
              while true; do
                # A request names its boot, so one that is not yet withdrawn causes no second reboot.
                # The host's own sentinel, which package updates write, still counts.
                if kubectl get node "$NODE" -o jsonpath="$fields" | grep -q "^True .*$boot" ||
                  [ -e /sentinel/reboot-required ]; then
                  touch reboot
                else
                  rm -f reboot
                fi
                sleep 60
              done
          resources:
            requests: {cpu: 5m, memory: 32Mi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: asked, mountPath: /asked}
            - {name: sentinel, mountPath: /sentinel, readOnly: true}
      volumes:
        - name: asked
          emptyDir: {medium: Memory} # A reboot empties it.
