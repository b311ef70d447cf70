# For `promtool test rules`. Each series is healthy for an hour and then goes wrong.
rule_files: [alerts.yml]
evaluation_interval: 1m
tests:
  - interval: 1m
    input_series:
      - { series: 'yurt_api_ready{instance="api"}', values: "1+0x60 1+0x59 0+0x10" }
      - { series: 'yurt_http_requests_total{code="200"}', values: "0+100x130" }
      - { series: 'yurt_http_requests_total{code="503"}', values: "0+1x60 60+20x70" }
      - { series: 'yurt_keeper_round_seconds_count{outcome="ok"}', values: "0+12x60 720+0x70" }
      - { series: 'yurt_audit_failures_total{instance="api"}', values: "0+0x60 1+1x70" }
      - { series: 'yurt_dependency_calls_total{dependency="vault", outcome="ok"}', values: "0+10x130" }
      - { series: 'yurt_dependency_calls_total{dependency="vault", outcome="error"}', values: "0+0x60 0+10x70" }
      - { series: 'yurt_dependency_calls_total{dependency="tenant_vault", outcome="error"}', values: "0+10x130" }
      - { series: 'yurt_link_certificate_expiry_timestamp_seconds{instance="node"}', values: "263000+0x130" }
      - { series: 'yurt_pool_failing{tenant="a", pool="p"}', values: "0+0x60 1+0x70" }
      - { series: 'yurt_pool_free_sandboxes{tenant="a", pool="p"}', values: "5+0x60 0+0x70" }
      - { series: 'yurt_pool_wanted_slots{tenant="a", pool="p"}', values: "2+0x130" }
      - { series: 'yurt_claims_total{tenant="a", pool="p", slot="warm"}', values: "0+1x130" }
      - { series: 'yurt_claims_total{tenant="a", pool="p", slot="cold"}', values: "0+0x60 0+10x70" }
      - { series: 'yurt_pool_wanted_slots{tenant="a", pool="never-warm"}', values: "0+0x130" }
      - { series: 'yurt_claims_total{tenant="a", pool="never-warm", slot="cold"}', values: "0+1x130" }
      - { series: 'yurt_recoveries_total{outcome="lost"}', values: "_x110 1+0x20" }
      - { series: 'yurt_nodes{state="silent"}', values: "0+0x60 1+0x70" }
      - { series: 'yurt_node_ready{instance="node"}', values: "1+0x60 0+0x70" }
      - { series: 'yurt_node_disk_size_bytes{instance="node"}', values: "100+0x130" }
      - { series: 'yurt_node_disk_room_bytes{instance="node"}', values: "50+0x60 12+0x70" }
      - { series: 'yurt_node_disk_reserve_bytes{instance="node"}', values: "5+0x130" }
      - { series: 'yurt_node_disk_full{instance="node"}', values: "0+0x60 1+0x70" }
      - { series: 'yurt_node_store_size_bytes{instance="node"}', values: "10000000000+0x130" }
      - { series: 'yurt_node_store_room_bytes{instance="node"}', values: "5000000000+0x60 0+0x70" }
      - { series: 'yurt_node_snapshots_total{instance="node", outcome="ok"}', values: "0+5x130" }
      - { series: 'yurt_node_snapshots_total{instance="node", outcome="unavailable"}', values: "0+0x60 0+5x70" }
    promql_expr_test:
      - expr: ALERTS
        eval_time: 55m
        exp_samples: []
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 115m
        exp_samples:
          - { labels: '{alertname="YurtAPIErrors"}', value: 1 }
          - { labels: '{alertname="YurtKeeperStalled"}', value: 1 }
          - { labels: '{alertname="YurtAuditFailing"}', value: 1 }
          - { labels: '{alertname="YurtDependencyFailing"}', value: 1 }
          - { labels: '{alertname="YurtLinkCertificateExpiring"}', value: 1 }
          - { labels: '{alertname="YurtPoolFailing"}', value: 1 }
          - { labels: '{alertname="YurtPoolFull"}', value: 1 }
          - { labels: '{alertname="YurtPoolCold"}', value: 1 }
          - { labels: '{alertname="YurtSandboxesLost"}', value: 1 }
          - { labels: '{alertname="YurtNodeSilent"}', value: 1 }
          - { labels: '{alertname="YurtNodeNotReady"}', value: 1 }
          - { labels: '{alertname="YurtNodeDiskLow"}', value: 1 }
          - { labels: '{alertname="YurtNodeDiskFull"}', value: 1 }
          - { labels: '{alertname="YurtStoreLow"}', value: 1 }
          - { labels: '{alertname="YurtStoreFull"}', value: 1 }
          - { labels: '{alertname="YurtSnapshotsFailing"}', value: 1 }
      - expr: count by (alertname) (ALERTS{alertstate="firing", alertname=~"YurtAPIDown|YurtKeeperStalled|YurtSandboxesLost"})
        eval_time: 128m
        exp_samples:
          - { labels: '{alertname="YurtAPIDown"}', value: 1 }
