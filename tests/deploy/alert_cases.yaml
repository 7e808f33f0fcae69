rule_files: [rules.yaml]
evaluation_interval: 1m
tests:
  - name: a healthy fleet with a standby replica and a short restart raises nothing
    interval: 1m
    input_series:
      - {series: 'trainready_leader{pod="a"}', values: 1x100 stale _ 1x100}
      - {series: 'trainready_leader{pod="b"}', values: 0x200}
      - {series: 'trainready_errors_total{component="watch"}', values: 0+0.2x200}
      - {series: 'trainready_check_condition{check="c",condition="Ready",status="Unknown"}', values: 1x200}
      - {series: 'trainready_check_condition{check="c",condition="LinksHealthy",status="False"}', values: 1x200}
      - {series: 'trainready_check_age_seconds{check="c"}', values: 30000+60x200}
      - {series: 'trainready_check_max_age_seconds{check="c"}', values: 86400x200}
      - {series: 'trainready_run_active_seconds{check="c"}', values: 600x200}
      - {series: 'trainready_taints_held_back{check="c"}', values: 0x200}
      - {series: 'trainready_nodes{check="c",verdict="Unknown"}', values: 0x200}
      - {series: 'trainready_findings{check="c",reason="Congestion",severity="Warning",scope="Fabric"}', values: 4x200}
      - {series: 'trainready_gate_check_missing{kind="Namespace",name="n",check="c"}', values: 0x200}
      - {series: 'trainready_gate_overridden{kind="Namespace",name="n",check="c"}', values: 0x200}
    promql_expr_test:
      - {expr: 'count_over_time(ALERTS{alertstate="firing"}[200m])', eval_time: 200m, exp_samples: []}

  - name: an operator that has gone, with only a standby left
    interval: 1m
    input_series:
      - {series: 'trainready_leader{pod="a"}', values: 1x5 stale}
      - {series: 'trainready_leader{pod="b"}', values: 0x20}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 12m
        exp_samples: [{labels: '{alertname="TrainreadyOperatorDown"}', value: 1}]

  - name: a bad node alerts by itself, and a bad switch once for all its nodes
    interval: 1m
    input_series:
      - {series: 'trainready_node_verdict{check="c",node="a",verdict="Unhealthy"}', values: 1x10}
      - {series: 'trainready_node_finding{check="c",node="a",reason="GDROff",severity="Failure"}', values: 1x10}
      - {series: 'trainready_node_finding{check="c",node="a",reason="BandwidthDrift",severity="Warning"}', values: 1x10}
      - {series: 'trainready_node_verdict{check="c",node="b",verdict="Impaired"}', values: 1x10}
      - {series: 'trainready_node_finding{check="c",node="b",reason="RailDown",severity="Failure"}', values: 1x10}
      - {series: 'trainready_findings{check="c",reason="GDROff",severity="Failure",scope="Node"}', values: 1x10}
      - {series: 'trainready_findings{check="c",reason="RailDown",severity="Failure",scope="Fabric"}', values: 16x10}
    alert_rule_test:
      - alertname: TrainreadyNodeUnhealthy
        eval_time: 6m
        exp_alerts:
          - exp_labels: {check: c, node: a, reason: GDROff, severity: warning}
            exp_annotations:
              summary: Node a fails check c with GDROff.
              runbook_url: docs/reasons.md#gdroff
      - alertname: TrainreadyFabricOrConfigFault
        eval_time: 6m
        exp_alerts:
          - exp_labels: {check: c, reason: RailDown, severity: critical}
            exp_annotations:
              summary: Check c finds RailDown, which is not one node's fault.
              runbook_url: docs/reasons.md#raildown

  - name: a repair alerts when it is late for its kind, stopped by the daily limit, or stuck
    interval: 1m
    input_series:
      - {series: 'trainready_node_repair_seconds{check="c",node="late",action="Reboot",reason="A",state="Requested"}', values: 7300x5}
      - {series: 'trainready_node_repair_seconds{check="d",node="late",action="Reboot",reason="A",state="Requested"}', values: 7300x5}
      - {series: 'trainready_node_repair_seconds{check="c",node="soon",action="Reboot",reason="A",state="Requested"}', values: 7000x5}
      - {series: 'trainready_node_repair_seconds{check="c",node="hours",action="Replace",reason="A",state="Requested"}', values: 80000x5}
      - {series: 'trainready_node_repair_seconds{check="c",node="days",action="Replace",reason="A",state="Requested"}', values: 90000x5}
      - {series: 'trainready_node_repair_seconds{check="c",node="busy",action="Reboot",reason="A",state="NodeBusy"}', values: 90000x5}
      - {series: 'trainready_node_repair_seconds{check="c",node="next",action="Reboot",reason="A",state="DailyLimit"}', values: 1x5}
      - {series: 'trainready_node_repair_seconds{check="c",node="stuck",action="Reboot",reason="B",state="BudgetFull"}', values: 7300x5}
    promql_expr_test:
      - expr: count by (alertname, node, reason, state) (ALERTS{alertstate="firing", alertname=~".*Repair.*"})
        eval_time: 3m
        exp_samples:
          - {labels: '{alertname="TrainreadyRepairOverdue",node="late"}', value: 1}
          - {labels: '{alertname="TrainreadyRepairOverdue",node="days"}', value: 1}
          - {labels: '{alertname="TrainreadyRepairDailyLimit",reason="A"}', value: 1}
          - {labels: '{alertname="TrainreadyRepairBlocked",state="BudgetFull"}', value: 1}

  - name: a restart of the operator resolves no alert, and a repair does
    interval: 1m
    input_series:
      - {series: 'trainready_taints_held_back{check="c",pod="old"}', values: 2x10 stale}
      - {series: 'trainready_taints_held_back{check="c",pod="new"}', values: _x13 2x7 0x10}
    promql_expr_test:
      - expr: min_over_time((count(ALERTS{alertname="TrainreadyTaintsHeldBack",alertstate="firing"}) or vector(0))[12m:1m])
        eval_time: 20m
        exp_samples: [{labels: '{}', value: 1}]
      - {expr: 'ALERTS{alertname="TrainreadyTaintsHeldBack"}', eval_time: 28m, exp_samples: []}

  - name: a busy cluster pages nobody, and gets a note after a day, whatever restarts
    interval: 1m
    input_series:
      - {series: trainready_leader, values: 1x1500}
      - {series: 'trainready_check_condition{check="c",condition="Ready",status="True",reason="Passed"}', values: 1x1500}
      - {series: 'trainready_check_condition{check="c",condition="Tested",status="False",pod="old"}', values: 1x700 stale}
      - {series: 'trainready_check_condition{check="c",condition="Tested",status="False",pod="new"}', values: _x704 1x800}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 23h, exp_samples: []}
      - expr: count by (alertname, severity) (ALERTS{alertstate="firing"})
        eval_time: 24h30m
        exp_samples: [{labels: '{alertname="TrainreadyFewNodesTested",severity="info"}', value: 1}]

  - name: a gate that is closed for want of an answer, but not during a first run
    interval: 1m
    input_series:
      - {series: trainready_leader, values: 1x70}
      - {series: 'trainready_check_condition{check="a",condition="Ready",status="Unknown",reason="OperatorError"}', values: 1x70}
      - {series: 'trainready_check_condition{check="b",condition="Ready",status="Unknown",reason="NotTested"}', values: 1x70}
      - {series: 'trainready_check_condition{check="c",condition="Ready",status="Unknown",reason="Testing"}', values: 1x70}
    promql_expr_test:
      - expr: count by (alertname, check, severity) (ALERTS{alertstate="firing"})
        eval_time: 10m
        exp_samples: [{labels: '{alertname="TrainreadyCheckNotReady",check="a",severity="critical"}', value: 1}]
      - expr: count by (alertname, check, severity) (ALERTS{alertstate="firing"})
        eval_time: 65m
        exp_samples:
          - {labels: '{alertname="TrainreadyCheckNotReady",check="a",severity="critical"}', value: 1}
          - {labels: '{alertname="TrainreadyCheckNotTested",check="b",severity="warning"}', value: 1}

  - name: turns that cover too little, are refused or cost too much, beside a check whose turns work
    interval: 5m
    input_series:
      - {series: trainready_leader, values: 1x300}
      - {series: 'trainready_coverage_ratio{check="bad"}', values: 0.3x300}
      - {series: 'trainready_turns_paused{check="bad"}', values: 1x300}
      - {series: 'trainready_gpus{check="bad"}', values: 100x300}
      - {series: 'trainready_held_gpu_seconds_total{check="bad"}', values: 0+900x300}
      - {series: 'trainready_coverage_ratio{check="good"}', values: 0.96x300}
      - {series: 'trainready_turns_paused{check="good"}', values: 0x290 1x5 0x4}
      - {series: 'trainready_gpus{check="good"}', values: 100x300}
      - {series: 'trainready_held_gpu_seconds_total{check="good"}', values: 0+150x300}
    promql_expr_test:
      - expr: count by (alertname, check) (ALERTS{alertstate="firing"})
        eval_time: 1490m
        exp_samples:
          - {labels: '{alertname="TrainreadyCoverageLow",check="bad"}', value: 1}
          - {labels: '{alertname="TrainreadyTurnsPaused",check="bad"}', value: 1}
          - {labels: '{alertname="TrainreadyTurnsCostly",check="bad"}', value: 1}

  - name: every other trouble
    interval: 1m
    input_series:
      - {series: trainready_leader, values: 1x130}
      - {series: 'trainready_errors_total{component="check"}', values: 0+6x130}
      - {series: 'trainready_check_condition{check="c",condition="Ready",status="False"}', values: 1x130}
      - {series: 'trainready_check_age_seconds{check="c"}', values: 70000+60x130}
      - {series: 'trainready_check_max_age_seconds{check="c"}', values: 86400x130}
      - {series: 'trainready_run_active_seconds{check="c"}', values: 0+60x130}
      - {series: 'trainready_taints_held_back{check="c"}', values: 2x130}
      - {series: 'trainready_nodes{check="c",verdict="Unknown"}', values: 3x130}
      - {series: 'trainready_gate_check_missing{kind="Namespace",name="n",check="typo"}', values: 1x130}
      - {series: 'trainready_gate_overridden{kind="AdmissionCheck",name="k",check="c"}', values: 1x130}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 125m
        exp_samples:
          - {labels: '{alertname="TrainreadyOperatorErrors"}', value: 1}
          - {labels: '{alertname="TrainreadyCheckNotReady"}', value: 1}
          - {labels: '{alertname="TrainreadyResultsAging"}', value: 1}
          - {labels: '{alertname="TrainreadyRunStuck"}', value: 1}
          - {labels: '{alertname="TrainreadyTaintsHeldBack"}', value: 1}
          - {labels: '{alertname="TrainreadyNodesNotMeasured"}', value: 1}
          - {labels: '{alertname="TrainreadyGateCheckMissing"}', value: 1}
          - {labels: '{alertname="TrainreadyGateOverridden"}', value: 1}

  - name: watchers that stay down, and a fault that was slow to arrive
    interval: 1m
    input_series:
      - {series: 'trainready_leader', values: 1x40}
      - {series: 'trainready_findings{check="c",reason="WatcherDown",severity="Warning",scope="Node"}', values: 2x40}
      - {series: 'trainready_node_detection_seconds{check="c",node="a"}', values: 5x40}
      - {series: 'trainready_node_detection_seconds{check="c",node="b"}', values: _x20 90x20}
    promql_expr_test:
      - {expr: 'ALERTS{alertstate="firing"}', eval_time: 15m, exp_samples: []}
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 35m
        exp_samples:
          - {labels: '{alertname="TrainreadyWatchersDown"}', value: 1}
          - {labels: '{alertname="TrainreadySlowDetection"}', value: 1}
