# For `promtool test rules`. Samples come once a minute.
rule_files: [rules.yaml]
tests:
  - name: the scheduler and trimtab die together
    interval: 1m
    input_series:
      - {series: 'trimtab_second_scheduler_up{instance="a"}', values: 1x10 stale}
      - {series: 'trimtab_leader{instance="a"}', values: 1x10 stale}
    alert_rule_test:
      - {alertname: TrimtabSecondSchedulerDown, eval_time: 10m}
      - {alertname: TrimtabDown, eval_time: 10m}
      - alertname: TrimtabSecondSchedulerDown
        eval_time: 14m
        exp_alerts:
          - exp_labels: {severity: critical, team: platform}
            exp_annotations:
              summary: The second scheduler is down, so new pods that name it stay Pending.
              runbook_url: wiki/runbooks#trimtabsecondschedulerdown
    promql_expr_test:
      - expr: count(ALERTS{alertname="TrimtabDown", alertstate="firing"})
        eval_time: 17m
        exp_samples: [{labels: "{}", value: 1}]

  - name: both replicas see the same stranded pods
    interval: 1m
    input_series:
      - {series: 'trimtab_stranded_pods{instance="a"}', values: 3x10}
      - {series: 'trimtab_stranded_pods{instance="b"}', values: 3x10}
    alert_rule_test:
      - alertname: TrimtabPodsStranded
        eval_time: 3m
        exp_alerts:
          - exp_labels: {severity: critical, team: platform}
            exp_annotations:
              summary: 3 pods wait for the second scheduler, which is down.
              runbook_url: wiki/runbooks#trimtabpodsstranded

  - name: a healthy pair without a second scheduler is quiet, whatever a former leader last saw
    interval: 1m
    input_series:
      - {series: 'trimtab_leader{instance="a"}', values: 1x60}
      - {series: 'trimtab_leader{instance="b"}', values: 0x60}
      - {series: 'trimtab_nodes_short_of_room{instance="b"}', values: 2x60}
      - {series: 'trimtab_nodes{instance="a", metrics="fresh"}', values: 9x60}
      - {series: 'trimtab_nodes{instance="a", metrics="missing"}', values: 1x60}
      - {series: 'trimtab_migrations_in_flight{instance="a"}', values: 2x60}
      - {series: 'trimtab_migrations_total{instance="a"}', values: 0+1x60}
    promql_expr_test:
      - {expr: ALERTS, eval_time: 50m}

  - name: each fault raises its own alert
    interval: 1m
    input_series:
      - {series: 'trimtab_leader{instance="a"}', values: 0x60}
      - {series: 'trimtab_nodes{instance="a", metrics="fresh"}', values: 1x60}
      - {series: 'trimtab_nodes{instance="a", metrics="missing"}', values: 9x60}
      - {series: 'trimtab_migrations_in_flight{instance="a"}', values: 1x60}
      - {series: 'trimtab_breaker_tripped{instance="a"}', values: 1x60}
      - {series: 'trimtab_model_info{engine="none"}', values: 1x60}
      - {series: 'trimtab_certificate_reloads_total{outcome="failed"}', values: 0+1x60}
      - {series: 'trimtab_extender_requests_total{verb="bind", outcome="failed"}', values: 0+1x60}
      - {series: 'trimtab_extender_request_duration_seconds_bucket{verb="filter", le="0.25"}', values: 0x60}
      - {series: 'trimtab_extender_request_duration_seconds_bucket{verb="filter", le="1"}', values: 0+1x60}
      - {series: 'trimtab_extender_request_duration_seconds_bucket{verb="filter", le="+Inf"}', values: 0+1x60}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 30m
        exp_samples:
          - {labels: '{alertname="TrimtabNoLeader"}', value: 1}
          - {labels: '{alertname="TrimtabUsageMissing"}', value: 1}
          - {labels: '{alertname="TrimtabMoveStuck"}', value: 1}
          - {labels: '{alertname="TrimtabBreakerTripped"}', value: 1}
          - {labels: '{alertname="TrimtabModelNotLoaded"}', value: 1}
          - {labels: '{alertname="TrimtabCertificateNotReloaded"}', value: 1}
          - {labels: '{alertname="TrimtabCallsFailing"}', value: 1}
          - {labels: '{alertname="TrimtabSlow"}', value: 1}
