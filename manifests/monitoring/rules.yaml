# A restart of the operator must resolve no alert and start none anew. So every expression drops the pod's own
# labels, and keep_firing_for (Prometheus 2.42) bridges the gap in the series.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: trainready
  namespace: trainready-system
  labels:
    app.kubernetes.io/name: trainready
spec:
  groups:
    - name: trainready
      rules:
        - alert: TrainreadyOperatorDown
          expr: absent(trainready_leader == 1)
          for: 5m
          labels: {severity: critical}
          annotations:
            summary: No trainready operator is leading. Results do not expire, and the gates stay as they were.
            runbook_url: docs/monitoring.md#alerts
        - alert: TrainreadyOperatorErrors
          expr: sum by (component) (increase(trainready_errors_total[10m])) > 10
          for: 15m
          labels: {severity: warning}
          annotations:
            summary: The operator's {{ $labels.component }} work keeps failing. Its log has the cause.
            runbook_url: docs/monitoring.md#alerts
        - alert: TrainreadyCheckNotReady
          expr: >-
            max by (check) (trainready_check_condition{condition="Ready", status="False"}
            or trainready_check_condition{condition="Ready", reason="OperatorError"})
          for: 5m
          keep_firing_for: 5m
          labels: {severity: critical}
          annotations:
            summary: Check {{ $labels.check }} admits no jobs. `kubectl get thc {{ $labels.check }}` says why.
            runbook_url: docs/on-call.md#why-is-my-check-not-ready
        - alert: TrainreadyCheckNotTested
          expr: max by (check) (trainready_check_condition{condition="Ready", reason="NotTested"})
          for: 1h
          keep_firing_for: 5m
          labels: {severity: warning}
          annotations:
            summary: Check {{ $labels.check }} admits no jobs until one node has been idle to pass an NCCL test.
            runbook_url: docs/on-call.md#on-a-busy-cluster
        # A busy cluster can stay like this for weeks, so it is for a ticket and not for a pager. The range
        # keeps a restart of the operator from beginning the wait again.
        - alert: TrainreadyFewNodesTested
          expr: max by (check) (max_over_time(trainready_check_condition{condition="Tested", status="False"}[10m]))
          for: 24h
          labels: {severity: info}
          annotations:
            summary: Check {{ $labels.check }} has had fewer than minHealthy nodes with an NCCL pass for a day.
            runbook_url: docs/on-call.md#on-a-busy-cluster
        - alert: TrainreadyCoverageLow
          expr: max by (check) (max_over_time(trainready_coverage_ratio[10m])) < 0.5
          for: 24h
          labels: {severity: info}
          annotations:
            summary: For a day, most nodes of check {{ $labels.check }} have had no NCCL pass within maxAge.
            runbook_url: docs/turns.md#which-nodes-get-a-turn
        - alert: TrainreadyTurnsPaused
          expr: max by (check) (max_over_time(trainready_turns_paused[10m])) == 1
          for: 1h
          labels: {severity: warning}
          annotations:
            summary: The API server keeps refusing the pods of turns. The Event TurnsPaused says why.
            runbook_url: docs/turns.md#with-other-tools
        - alert: TrainreadyTurnsCostly
          expr: >-
            sum by (check) (increase(trainready_held_gpu_seconds_total[1d])) / 86400
            / max by (check) (max_over_time(trainready_gpus[1d])) > 0.02
          labels: {severity: warning}
          annotations:
            summary: Turns of check {{ $labels.check }} kept {{ $value | humanizePercentage }} of a day's GPU time from jobs.
            runbook_url: docs/monitoring.md#alerts
        - alert: TrainreadyResultsAging
          expr: max by (check) (trainready_check_age_seconds / trainready_check_max_age_seconds) > 0.8
          for: 5m
          keep_firing_for: 5m
          labels: {severity: warning}
          annotations:
            summary: The results of check {{ $labels.check }} are close to maxAge, when they stop counting.
            runbook_url: docs/monitoring.md#alerts
        - alert: TrainreadyRunStuck
          expr: max by (check) (trainready_run_active_seconds) > 2 * 3600
          keep_firing_for: 5m
          labels: {severity: warning}
          annotations:
            summary: A run of check {{ $labels.check }} has lasted over two hours.
            runbook_url: docs/monitoring.md#alerts
        - alert: TrainreadyTaintsHeldBack
          expr: max by (check) (trainready_taints_held_back) > 0
          for: 5m
          keep_firing_for: 5m
          labels: {severity: critical}
          annotations:
            summary: maxTainted leaves {{ $value }} failing nodes of check {{ $labels.check }} schedulable.
            runbook_url: docs/on-call.md#the-gate-is-closed-with-taintbudgetexceeded
        - alert: TrainreadyNodeUnhealthy
          expr: >-
            max by (check, node, reason) (trainready_node_finding{severity="Failure"})
            and on (check, node) trainready_node_verdict{verdict="Unhealthy"}
          for: 5m
          keep_firing_for: 5m
          labels: {severity: warning}
          annotations:
            summary: Node {{ $labels.node }} fails check {{ $labels.check }} with {{ $labels.reason }}.
            runbook_url: docs/reasons.md#{{ $labels.reason | toLower }}
        # kured looks once an hour, and a provider may need days to find another machine.
        - alert: TrainreadyRepairOverdue
          expr: >-
            max by (node, action) (trainready_node_repair_seconds{state="Requested", action!="Replace"} > 2 * 3600
            or trainready_node_repair_seconds{state="Requested"} > 24 * 3600)
          keep_firing_for: 5m
          labels: {severity: warning}
          annotations:
            summary: Node {{ $labels.node }} has waited {{ $value | humanizeDuration }} for the repair {{ $labels.action }}.
            runbook_url: docs/repair.md#when-a-repair-does-not-come
        - alert: TrainreadyRepairDailyLimit
          expr: count by (reason) (max by (node, reason) (trainready_node_repair_seconds{state="DailyLimit"}))
          keep_firing_for: 5m
          labels: {severity: critical}
          annotations:
            summary: "{{ $labels.reason }} has used up its repairs for a day, and {{ $value }} more nodes have it."
            runbook_url: docs/repair.md#the-limits
        - alert: TrainreadyRepairBlocked
          expr: >-
            count by (state) (max by (node, state)
            (trainready_node_repair_seconds{state=~"Confirming|NoHistory|NotReplaced|BudgetFull|Retesting"} > 2 * 3600))
          keep_firing_for: 5m
          labels: {severity: warning}
          annotations:
            summary: The repair of {{ $value }} nodes has been in the state {{ $labels.state }} for two hours.
            runbook_url: docs/repair.md#when-a-repair-does-not-come
        - alert: TrainreadyFabricOrConfigFault
          expr: max by (check, reason) (trainready_findings{severity="Failure", scope=~"Fabric|Config"})
          for: 5m
          keep_firing_for: 5m
          labels: {severity: critical}
          annotations:
            summary: Check {{ $labels.check }} finds {{ $labels.reason }}, which is not one node's fault.
            runbook_url: docs/reasons.md#{{ $labels.reason | toLower }}
        - alert: TrainreadyNodesNotMeasured
          expr: max by (check) (trainready_nodes{verdict="Unknown"}) > 0
          for: 2h
          keep_firing_for: 5m
          labels: {severity: warning}
          annotations:
            summary: Check {{ $labels.check }} cannot measure {{ $value }} nodes.
            runbook_url: docs/reasons.md#notmeasured
        - alert: TrainreadyWatchersDown
          expr: max by (check) (trainready_findings{reason="WatcherDown"})
          for: 30m
          keep_firing_for: 5m
          labels: {severity: warning}
          annotations:
            summary: Check {{ $labels.check }} has no watcher on {{ $value }} nodes, so it finds their faults late.
            runbook_url: docs/reasons.md#watcherdown
        - alert: TrainreadySlowDetection
          expr: max by (check) (trainready_node_detection_seconds) > 60
          keep_firing_for: 5m
          labels: {severity: info}
          annotations:
            summary: Check {{ $labels.check }} took {{ $value }} seconds to act on what a watcher saw.
            runbook_url: docs/watching.md#how-fast-it-is
        - alert: TrainreadyGateCheckMissing
          expr: max by (kind, name, check) (trainready_gate_check_missing) == 1
          for: 5m
          keep_firing_for: 5m
          labels: {severity: warning}
          annotations:
            summary: "{{ $labels.kind }} {{ $labels.name }} is gated by check {{ $labels.check }}, which does not exist."
            runbook_url: docs/gates.md#a-check-that-does-not-exist
        - alert: TrainreadyGateOverridden
          expr: max by (kind, name, check) (trainready_gate_overridden) == 1
          for: 1h
          keep_firing_for: 5m
          labels: {severity: warning}
          annotations:
            summary: An override has held the gate of {{ $labels.kind }} {{ $labels.name }} open for an hour.
            runbook_url: docs/gates.md#emergency-override
