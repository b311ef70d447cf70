# Prometheus alert rules for yurt. They do not depend on the names of your scrape jobs.
# "critical" means that users are affected now; "warning" can wait for the morning.
groups:
  - name: yurt-api
    rules:
      - alert: YurtAPIDown
        expr: absent(yurt_api_ready == 1)
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: No replica of the API is ready.
          fix: A replica's /readyz says why. Running sandboxes run on.

      - alert: YurtAPIErrors
        expr: |
          sum(rate(yurt_http_requests_total{code=~"5.."}[5m])) / sum(rate(yurt_http_requests_total[5m])) > 0.05
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: More than 5% of requests to the API fail.
          fix: Run `yurt doctor`. The API's log has each cause.

      - alert: YurtKeeperStalled
        expr: |
          sum(yurt_api_ready) > 0 unless sum(rate(yurt_keeper_round_seconds_count{outcome="ok"}[5m])) > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: No replica finishes the keeper's rounds, so pools may not be refilled, nor sandboxes moved or recovered.
          fix: Look for "keeping the pools" and "keeper's lock" in the API's log.

      - alert: YurtAuditFailing
        expr: rate(yurt_audit_failures_total[5m]) > 0 or rate(yurt_audit_dropped_total[5m]) > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: An audit sink of {{ $labels.instance }} does not take entries.
          fix: Mend the sink that `yurt api --audit` names.

  - name: yurt-dependencies
    rules:
      - alert: YurtDependencyFailing
        expr: |
          sum by (dependency) (rate(yurt_dependency_calls_total{dependency!="tenant_vault", outcome="error"}[5m]))
            / sum by (dependency) (rate(yurt_dependency_calls_total[5m])) > 0.1
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: More than 10% of yurt's calls to {{ $labels.dependency }} fail.
          fix: Run `yurt doctor`.

      - alert: YurtLinkCertificateExpiring
        expr: yurt_link_certificate_expiry_timestamp_seconds - time() < 3 * 86400
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: The link certificate of {{ $labels.instance }} expires within three days.
          fix: Its log says why it is not renewed. One that comes from files must be replaced by you.

  - name: yurt-pools
    rules:
      - alert: YurtPoolFailing
        expr: max by (tenant, pool) (yurt_pool_failing) == 1
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: The slots of pool {{ $labels.pool }} of {{ $labels.tenant }} do not start.
          fix: Run `yurt pool status`, and look for "a slot failed to start" in the API's log.

      - alert: YurtPoolFull
        expr: max by (tenant, pool) (yurt_pool_free_sandboxes) == 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: The cluster has no room for another sandbox of pool {{ $labels.pool }} of {{ $labels.tenant }}.
          fix: Add a node.

      - alert: YurtPoolCold
        expr: |
          sum by (tenant, pool) (rate(yurt_claims_total{slot="cold"}[15m])) / sum by (tenant, pool) (rate(yurt_claims_total[15m])) > 0.5
            and max by (tenant, pool) (yurt_pool_wanted_slots) > 0
        for: 30m
        labels: { severity: warning }
        annotations:
          summary: Most starts from pool {{ $labels.pool }} of {{ $labels.tenant }} find no warm slot.
          fix: Raise the pool's size. `yurt pool status` says why each start was cold.

      - alert: YurtSandboxesLost
        # The second half sees the first loss, before which the series is absent.
        expr: |
          sum(increase(yurt_recoveries_total{outcome="lost"}[15m]) > 0
            or yurt_recoveries_total{outcome="lost"} > 0 unless yurt_recoveries_total{outcome="lost"} offset 15m)
        labels: { severity: warning }
        annotations:
          summary: Sandboxes went down with their node, and had no snapshot to come back from.
          fix: Find out why the node died. Pools with snapshot_every get their sandboxes back.

  - name: yurt-nodes
    rules:
      - alert: YurtNodeSilent
        expr: max(yurt_nodes{state="silent"}) > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: A node that Nomad takes for healthy does not answer the API.
          fix: Run `yurt doctor`, which names the node and the cause.

      - alert: YurtNodeNotReady
        expr: yurt_node_ready == 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: The node {{ $labels.instance }} cannot start sandboxes.
          fix: Its /readyz says why.

      - alert: YurtNodeDiskLow
        expr: (yurt_node_disk_room_bytes - yurt_node_disk_reserve_bytes) / yurt_node_disk_size_bytes < 0.1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: The data_dir of {{ $labels.instance }} has less than 10% free above its reserve.
          fix: Grow the disk, lower snapshots.cache_mb, or drain the node.

      - alert: YurtNodeDiskFull
        expr: yurt_node_disk_full == 1
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: The disk of {{ $labels.instance }} is full, so it takes no sandbox and freezes those that write.
          fix: Free or grow the file system of its data_dir. `yurt node list` says by how much.

      - alert: YurtStoreLow
        expr: min(yurt_node_store_room_bytes / yurt_node_store_size_bytes) < 0.1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: The snapshot store has less than 10% free.
          fix: Grow its file system, or delete snapshots and paused sandboxes.

      - alert: YurtStoreFull
        expr: min(yurt_node_store_room_bytes) < 128 * 1024 * 1024
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: The snapshot store is full, so pauses and snapshots fail.
          fix: Grow its file system, or delete snapshots and paused sandboxes.

      - alert: YurtSnapshotsFailing
        expr: |
          sum by (instance) (rate(yurt_node_snapshots_total{outcome=~"unavailable|internal|disk_full"}[10m]))
            / sum by (instance) (rate(yurt_node_snapshots_total[10m])) > 0.1
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: Snapshots fail on {{ $labels.instance }}, so its sandboxes would lose more if it died.
          fix: Check the store and the node's disk. `yurt logs` of a sandbox has the cause.
