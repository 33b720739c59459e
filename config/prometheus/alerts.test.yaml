# promtool test rules config/prometheus/alerts.test.yaml
rule_files: [alerts.yaml]

tests:
  - name: a healthy fleet fires no alert, regardless of a standby's metrics
    interval: 1m
    input_series:
      - {series: 'landfall_leader{job="landfall",instance="a"}', values: 1x90}
      - {series: 'landfall_leader{job="landfall",instance="b"}', values: 0x90}
      - {series: 'landfall_member_ready{job="landfall",instance="a",member="paris"}', values: 1x90}
      - {series: 'landfall_member_ready{job="landfall",instance="b",member="paris"}', values: 0x90}
      - {series: 'landfall_member_credential_expiry_timestamp_seconds{job="landfall",member="paris"}', values: 700000x90}
      - {series: 'landfall_placements{job="landfall",instance="a",state="Ready"}', values: 9x90}
      - {series: 'landfall_placements{job="landfall",instance="a",state="Degraded"}', values: 0x90}
      - {series: 'landfall_placements{job="landfall",instance="b",state="Degraded"}', values: 1x90}
      - {series: 'landfall_access_overdue{job="landfall",instance="a"}', values: 0x90}
      - {series: 'landfall_access_overdue{job="landfall",instance="b"}', values: 1x90}
      - {series: 'landfall_orphans{job="landfall",instance="a"}', values: 0x90}
      - {series: 'landfall_queue_depth{job="landfall",instance="a"}', values: 1000x90}
      - {series: 'landfall_failover_braked{job="landfall",instance="a"}', values: 0x90}
      - {series: 'landfall_drift_repairs_total{job="landfall",instance="a"}', values: 0x70 5x20}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 80m, exp_samples: []}

  - name: a leader change fires no alert, but two minutes without a leader do
    interval: 1m
    input_series:
      - {series: 'landfall_leader{job="landfall",instance="a"}', values: 1 0 0 1 1 0x9}
    alert_rule_test:
      - {alertname: LandfallNoLeader, eval_time: 2m, exp_alerts: []}
      - alertname: LandfallNoLeader
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No Landfall replica is the leader
              description: Workloads keep running, but nothing is placed, repaired or revoked. Check Landfall's pods and logs.

  - name: absent metrics fire LandfallNoLeader
    interval: 1m
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 3m
        exp_samples: [{labels: '{alertname="LandfallNoLeader"}', value: 1}]

  - name: a member that is not ready for ten minutes fires an alert
    interval: 1m
    input_series:
      - {series: 'landfall_leader{job="landfall"}', values: 1x30}
      - {series: 'landfall_member_ready{job="landfall",member="paris"}', values: 0x30}
      - {series: 'landfall_member_ready{job="landfall",member="lyon"}', values: 1x5 0x25}
      - {series: 'landfall_member_ready{job="landfall",member="oslo"}', values: 1x30}
    alert_rule_test:
      - {alertname: LandfallMemberNotReady, eval_time: 9m, exp_alerts: []}
      - alertname: LandfallMemberNotReady
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, job: landfall, member: paris}
            exp_annotations:
              summary: Member paris is not ready
              description: Run `kubectl get membercluster paris -o wide` for the reason.

  - name: each persistent fault on the leader fires its alert once
    interval: 1m
    input_series:
      - {series: 'landfall_leader{job="landfall",instance="a"}', values: 1x70}
      - {series: 'landfall_member_credential_expiry_timestamp_seconds{job="landfall",member="paris"}', values: 600000x70}
      - {series: 'landfall_placements{job="landfall",instance="a",state="Forbidden"}', values: 2x70}
      - {series: 'landfall_access_overdue{job="landfall",instance="a"}', values: 1x70}
      - {series: 'landfall_orphans{job="landfall",instance="a"}', values: 3x70}
      - {series: 'landfall_removals_blocked{job="landfall",instance="a"}', values: 3x70}
      - {series: 'landfall_failover_braked{job="landfall",instance="a"}', values: 0x5 1x65}
      - {series: 'landfall_queue_depth{job="landfall",instance="a"}', values: 1001x70}
      - {series: 'landfall_drift_repairs_total{job="landfall",instance="a"}', values: 0+2x70}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 4m
        exp_samples: []
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 65m
        exp_samples:
          - {labels: '{alertname="LandfallAccessOverdue"}', value: 1}
          - {labels: '{alertname="LandfallCredentialExpiring"}', value: 1}
          - {labels: '{alertname="LandfallDriftFight"}', value: 1}
          - {labels: '{alertname="LandfallFailoverBraked"}', value: 1}
          - {labels: '{alertname="LandfallOrphans"}', value: 1}
          - {labels: '{alertname="LandfallPlacementsFailing"}', value: 1}
          - {labels: '{alertname="LandfallQueueBacklog"}', value: 1}
          - {labels: '{alertname="LandfallRemovalBlocked"}', value: 1}
