# For researchers. All kinds are cluster-scoped, so it takes a ClusterRoleBinding:
#   kubectl create clusterrolebinding researchers-trainready --clusterrole=trainready-viewer --group=researchers
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: trainready-viewer
  labels:
    app.kubernetes.io/name: trainready
    rbac.authorization.k8s.io/aggregate-to-view: "true"
rules:
  - apiGroups: [trainready.io]
    resources: [traininghealthchecks, nodehealthreports, machinehistories]
    verbs: [get, list, watch]
