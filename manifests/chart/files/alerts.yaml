# A plain Prometheus rule file. The chart adds your labels and a runbook link to each alert.
groups:
  - name: trimtab
    rules:
      - alert: TrimtabDown
        expr: absent(trimtab_leader)
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: Prometheus reaches no trimtab replica.
      - alert: TrimtabSecondSchedulerDown
        # trimtab shares the scheduler's pods and may have died with it, so silence counts as down.
        expr: count(last_over_time(trimtab_second_scheduler_up[1d])) unless count(trimtab_second_scheduler_up == 1)
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: The second scheduler is down, so new pods that name it stay Pending.
      - alert: TrimtabPodsStranded
        expr: max(trimtab_stranded_pods) > 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} pods wait for the second scheduler, which is down."
      - alert: TrimtabNoLeader
        expr: max(trimtab_leader) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: No replica holds the Lease, so no move starts or finishes.
      - alert: TrimtabUsageMissing
        expr: max(trimtab_nodes{metrics="missing"} / ignoring (metrics) (sum without (metrics) (trimtab_nodes))) > 0.25
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the nodes have no fresh metrics."
      - alert: TrimtabCallsFailing
        expr: |-
          sum by (verb) (rate(trimtab_extender_requests_total{outcome!="ok"}[10m]))
            / sum by (verb) (rate(trimtab_extender_requests_total[10m])) > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the scheduler's {{ $labels.verb }} calls fail."
      - alert: TrimtabSlow
        expr: histogram_quantile(0.99, sum by (verb, le) (rate(trimtab_extender_request_duration_seconds_bucket{verb!="bind"}[10m]))) > 0.25
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The slowest {{ $labels.verb }} calls hold up the scheduler for {{ $value | humanizeDuration }}."
      - alert: TrimtabModelNotLoaded
        expr: max(trimtab_model_info{engine="none"}) == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The model did not load, so the analytic policy ranks the nodes.
      - alert: TrimtabCertificateNotReloaded
        expr: sum(increase(trimtab_certificate_reloads_total{outcome="failed"}[15m])) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: A new certificate cannot be used, so the old one still serves.
      - alert: TrimtabBreakerTripped
        expr: max(trimtab_breaker_tripped) == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: Moves went wrong, and the breaker has halted them.
      - alert: TrimtabMoveStuck
        expr: max(trimtab_migrations_in_flight) > 0 unless sum(increase(trimtab_migrations_total[15m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Moves are in flight, and none has finished for 15 minutes.
      - alert: TrimtabPaused
        expr: max(trimtab_paused) == 1
        for: 6h
        labels: {severity: info}
        annotations:
          summary: trimtab has been paused for six hours.
      - alert: TrimtabShortOfRoom
        expr: max(trimtab_nodes_short_of_room and on (instance) trimtab_leader == 1) > 0
        for: 30m
        labels: {severity: info}
        annotations:
          summary: "{{ $value }} nodes are overloaded, and their pods have no better place."
