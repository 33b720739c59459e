# Every replica exports the member metrics. Placement and access metrics are read only from the leader.
groups:
  - name: landfall
    rules:
      - alert: LandfallNoLeader
        expr: absent(landfall_leader == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No Landfall replica is the leader
          description: Workloads keep running, but nothing is placed, repaired or revoked. Check Landfall's pods and logs.

      - alert: LandfallAccessOverdue
        expr: max by (job) (landfall_access_overdue and on (job, instance) landfall_leader == 1) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Revoked or expired grants that may still be live: {{ $value }}"
          description: Run `landfall access` to list the affected members.

      - alert: LandfallRemovalBlocked
        expr: max by (job) (landfall_removals_blocked and on (job, instance) landfall_leader == 1) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Removals that are over the removal limit: {{ $value }}"
          description: Run `landfall status -A`. Revert the change, or run `landfall rollout approve`.

      - alert: LandfallFailoverBraked
        expr: max by (job) (landfall_failover_braked and on (job, instance) landfall_leader == 1) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Failover is suspended because too many members are unreachable
          description: The most likely cause is the hub's own network. Check that network first.

      - alert: LandfallMemberNotReady
        expr: max by (job, member) (landfall_member_ready) == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Member {{ $labels.member }} is not ready
          description: Run `kubectl get membercluster {{ $labels.member }} -o wide` for the reason.

      - alert: LandfallCredentialExpiring
        expr: min by (job, member) (landfall_member_credential_expiry_timestamp_seconds) - time() < 7 * 24 * 3600
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The credential of {{ $labels.member }} expires in less than 7 days
          description: Store a new credential in the member's Secret. Landfall reconnects without modifying workloads.

      - alert: LandfallPlacementsFailing
        expr: |
          sum by (job, state) (landfall_placements{state=~"Degraded|Forbidden"} and on (job, instance) landfall_leader == 1) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.state }} placements: {{ $value }}"
          description: Run `landfall status -A`, then `landfall explain NAME`.

      - alert: LandfallQueueBacklog
        expr: sum by (job) (landfall_queue_depth and on (job, instance) landfall_leader == 1) > 1000
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} items are in the work queues"
          description: Check Landfall's CPU, and whether the hub or members are throttling its requests.

      - alert: LandfallDriftFight
        expr: sum by (job) (rate(landfall_drift_repairs_total[15m])) * 60 > 1
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Objects that Landfall manages in a member drift repeatedly
          description: Check for another controller that manages the same objects.

      - alert: LandfallOrphans
        expr: max by (job) (landfall_orphans and on (job, instance) landfall_leader == 1) > 0
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "Orphans that have no owner on the hub: {{ $value }}"
          description: Run `landfall prune` to list the orphans. The command prompts before it deletes any.
