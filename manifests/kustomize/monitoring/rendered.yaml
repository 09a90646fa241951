# Rendered from manifests/chart by scripts/render-manifests. Do not edit.
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: trimtab
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: trimtab
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: trimtab
  endpoints:
    - port: admin
      interval: "30s"
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: trimtab
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: trimtab
spec:
  groups:
  - name: trimtab
    rules:
    - alert: TrimtabDown
      annotations:
        runbook_url: docs/reference/runbooks.md#trimtabdown
        summary: Prometheus reaches no trimtab replica.
      expr: absent(trimtab_leader)
      for: 5m
      labels:
        severity: warning
    - alert: TrimtabSecondSchedulerDown
      annotations:
        runbook_url: docs/reference/runbooks.md#trimtabsecondschedulerdown
        summary: The second scheduler is down, so new pods that name it stay Pending.
      expr: count(last_over_time(trimtab_second_scheduler_up[1d])) unless count(trimtab_second_scheduler_up
        == 1)
      for: 2m
      labels:
        severity: critical
    - alert: TrimtabPodsStranded
      annotations:
        runbook_url: docs/reference/runbooks.md#trimtabpodsstranded
        summary: '{{ $value }} pods wait for the second scheduler, which is down.'
      expr: max(trimtab_stranded_pods) > 0
      for: 2m
      labels:
        severity: critical
    - alert: TrimtabNoLeader
      annotations:
        runbook_url: docs/reference/runbooks.md#trimtabnoleader
        summary: No replica holds the Lease, so no move starts or finishes.
      expr: max(trimtab_leader) == 0
      for: 5m
      labels:
        severity: warning
    - alert: TrimtabUsageMissing
      annotations:
        runbook_url: docs/reference/runbooks.md#trimtabusagemissing
        summary: '{{ $value | humanizePercentage }} of the nodes have no fresh metrics.'
      expr: max(trimtab_nodes{metrics="missing"} / ignoring (metrics) (sum without (metrics)
        (trimtab_nodes))) > 0.25
      for: 10m
      labels:
        severity: warning
    - alert: TrimtabCallsFailing
      annotations:
        runbook_url: docs/reference/runbooks.md#trimtabcallsfailing
        summary: '{{ $value | humanizePercentage }} of the scheduler''s {{ $labels.verb
          }} calls fail.'
      expr: |-
        sum by (verb) (rate(trimtab_extender_requests_total{outcome!="ok"}[10m]))
          / sum by (verb) (rate(trimtab_extender_requests_total[10m])) > 0.1
      for: 15m
      labels:
        severity: warning
    - alert: TrimtabSlow
      annotations:
        runbook_url: docs/reference/runbooks.md#trimtabslow
        summary: The slowest {{ $labels.verb }} calls hold up the scheduler for {{ $value
          | humanizeDuration }}.
      expr: histogram_quantile(0.99, sum by (verb, le) (rate(trimtab_extender_request_duration_seconds_bucket{verb!="bind"}[10m])))
        > 0.25
      for: 15m
      labels:
        severity: warning
    - alert: TrimtabModelNotLoaded
      annotations:
        runbook_url: docs/reference/runbooks.md#trimtabmodelnotloaded
        summary: The model did not load, so the analytic policy ranks the nodes.
      expr: max(trimtab_model_info{engine="none"}) == 1
      for: 5m
      labels:
        severity: warning
    - alert: TrimtabCertificateNotReloaded
      annotations:
        runbook_url: docs/reference/runbooks.md#trimtabcertificatenotreloaded
        summary: A new certificate cannot be used, so the old one still serves.
      expr: sum(increase(trimtab_certificate_reloads_total{outcome="failed"}[15m]))
        > 0
      for: 5m
      labels:
        severity: warning
    - alert: TrimtabBreakerTripped
      annotations:
        runbook_url: docs/reference/runbooks.md#trimtabbreakertripped
        summary: Moves went wrong, and the breaker has halted them.
      expr: max(trimtab_breaker_tripped) == 1
      for: 1m
      labels:
        severity: warning
    - alert: TrimtabMoveStuck
      annotations:
        runbook_url: docs/reference/runbooks.md#trimtabmovestuck
        summary: Moves are in flight, and none has finished for 15 minutes.
      expr: max(trimtab_migrations_in_flight) > 0 unless sum(increase(trimtab_migrations_total[15m]))
        > 0
      for: 15m
      labels:
        severity: warning
    - alert: TrimtabPaused
      annotations:
        runbook_url: docs/reference/runbooks.md#trimtabpaused
        summary: trimtab has been paused for six hours.
      expr: max(trimtab_paused) == 1
      for: 6h
      labels:
        severity: info
    - alert: TrimtabShortOfRoom
      annotations:
        runbook_url: docs/reference/runbooks.md#trimtabshortofroom
        summary: '{{ $value }} nodes are overloaded, and their pods have no better place.'
      expr: max(trimtab_nodes_short_of_room and on (instance) trimtab_leader == 1) >
        0
      for: 30m
      labels:
        severity: info
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: trimtab-dashboard
  namespace: "kube-system"
  labels:
    app.kubernetes.io/name: trimtab
    grafana_dashboard: "1"
data:
  trimtab.json: "{\"panels\":[{\"datasource\":{\"type\":\"prometheus\",\"uid\":\"${datasource}\"},\"description\":\"Replicas that Prometheus reaches.\",\"fieldConfig\":{\"defaults\":{\"color\":{\"fixedColor\":\"text\",\"mode\":\"fixed\"},\"unit\":\"none\"},\"overrides\":[]},\"gridPos\":{\"h\":4,\"w\":4,\"x\":0,\"y\":0},\"id\":1,\"targets\":[{\"expr\":\"count(trimtab_leader)\",\"instant\":true,\"legendFormat\":\"\",\"refId\":\"A\"}],\"title\":\"Replicas\",\"type\":\"stat\"},{\"datasource\":{\"type\":\"prometheus\",\"uid\":\"${datasource}\"},\"description\":\"Time since a scheduler last called any replica. A quiet cluster makes no calls.\",\"fieldConfig\":{\"defaults\":{\"color\":{\"fixedColor\":\"text\",\"mode\":\"fixed\"},\"unit\":\"s\"},\"overrides\":[]},\"gridPos\":{\"h\":4,\"w\":4,\"x\":4,\"y\":0},\"id\":2,\"targets\":[{\"expr\":\"time() - max(trimtab_last_call_timestamp_seconds \\u003e 0)\",\"instant\":true,\"legendFormat\":\"\",\"refId\":\"A\"}],\"title\":\"Last call\",\"type\":\"stat\"},{\"datasource\":{\"type\":\"prometheus\",\"uid\":\"${datasource}\"},\"description\":\"Age of the newest node sample, on the replica where it is oldest.\",\"fieldConfig\":{\"defaults\":{\"color\":{\"fixedColor\":\"text\",\"mode\":\"fixed\"},\"unit\":\"s\"},\"overrides\":[]},\"gridPos\":{\"h\":4,\"w\":4,\"x\":8,\"y\":0},\"id\":3,\"targets\":[{\"expr\":\"max(trimtab_usage_age_seconds)\",\"instant\":true,\"legendFormat\":\"\",\"refId\":\"A\"}],\"title\":\"Usage age\",\"type\":\"stat\"},{\"datasource\":{\"type\":\"prometheus\",\"uid\":\"${datasource}\"},\"description\":\"Whether trimtab pause is in force.\",\"fieldConfig\":{\"defaults\":{\"color\":{\"fixedColor\":\"text\",\"mode\":\"fixed\"},\"unit\":\"bool_yes_no\"},\"overrides\":[]},\"gridPos\":{\"h\":4,\"w\":4,\"x\":12,\"y\":0},\"id\":4,\"targets\":[{\"expr\":\"max(trimtab_paused)\",\"instant\":true,\"legendFormat\":\"\",\"refId\":\"A\"}],\"title\":\"Paused\",\"type\":\"stat\"},{\"datasource\":{\"type\":\"prometheus\",\"uid\":\"${datasource}\"},\"description\":\"Whether the breaker halts moves.\",\"fieldConfig\":{\"defaults\":{\"color\":{\"fixedColor\":\"text\",\"mode\":\"fixed\"},\"unit\":\"bool_yes_no\"},\"overrides\":[]},\"gridPos\":{\"h\":4,\"w\":4,\"x\":16,\"y\":0},\"id\":5,\"targets\":[{\"expr\":\"max(trimtab_breaker_tripped)\",\"instant\":true,\"legendFormat\":\"\",\"refId\":\"A\"}],\"title\":\"Breaker tripped\",\"type\":\"stat\"},{\"datasource\":{\"type\":\"prometheus\",\"uid\":\"${datasource}\"},\"description\":\"Pods that wait for a second scheduler that is down.\",\"fieldConfig\":{\"defaults\":{\"color\":{\"fixedColor\":\"text\",\"mode\":\"fixed\"},\"unit\":\"none\"},\"overrides\":[]},\"gridPos\":{\"h\":4,\"w\":4,\"x\":20,\"y\":0},\"id\":6,\"targets\":[{\"expr\":\"max(trimtab_stranded_pods) or vector(0)\",\"instant\":true,\"legendFormat\":\"\",\"refId\":\"A\"}],\"title\":\"Stranded pods\",\"type\":\"stat\"},{\"gridPos\":{\"h\":1,\"w\":24,\"x\":0,\"y\":4},\"id\":7,\"title\":\"Cluster\",\"type\":\"row\"},{\"datasource\":{\"type\":\"prometheus\",\"uid\":\"${datasource}\"},\"description\":\"Capacity-weighted standard deviation of the nodes' CPU utilization. Lower is better.\",\"fieldConfig\":{\"defaults\":{\"min\":0,\"unit\":\"percentunit\"},\"overrides\":[]},\"gridPos\":{\"h\":8,\"w\":8,\"x\":0,\"y\":5},\"id\":8,\"targets\":[{\"expr\":\"max(trimtab_imbalance)\",\"legendFormat\":\"imbalance\",\"refId\":\"A\"}],\"title\":\"Imbalance\",\"type\":\"timeseries\"},{\"datasource\":{\"type\":\"prometheus\",\"uid\":\"${datasource}\"},\"description\":\"Nodes by the state of their metrics, and overloaded nodes whose pods have no better place.\",\"fieldConfig\":{\"defaults\":{\"min\":0,\"unit\":\"none\"},\"overrides\":[]},\"gridPos\":{\"h\":8,\"w\":8,\"x\":8,\"y\":5},\"id\":9,\"targets\":[{\"expr\":\"max by (metrics) (trimtab_nodes)\",\"legendFormat\":\"{{metrics}}\",\"refId\":\"A\"},{\"expr\":\"max(trimtab_nodes_short_of_room and on (instance) trimtab_leader == 1)\",\"legendFormat\":\"short of room\",\"refId\":\"B\"}],\"title\":\"Nodes\",\"type\":\"timeseries\"},{\"datasource\":{\"type\":\"prometheus\",\"uid\":\"${datasource}\"},\"description\":\"Requests to the metric sources.\",\"fieldConfig\":{\"defaults\":{\"min\":0,\"unit\":\"reqps\"},\"overrides\":[]},\"gridPos\":{\"h\":8,\"w\":8,\"x\":16,\"y\":5},\"id\":10,\"targets\":[{\"expr\":\"sum by (subject, outcome) (rate(trimtab_polls_total[$__rate_interval]))\",\"legendFormat\":\"{{subject}} {{outcome}}\",\"refId\":\"A\"}],\"title\":\"Polls\",\"type\":\"timeseries\"},{\"gridPos\":{\"h\":1,\"w\":24,\"x\":0,\"y\":13},\"id\":11,\"title\":\"Placement\",\"type\":\"row\"},{\"datasource\":{\"type\":\"prometheus\",\"uid\":\"${datasource}\"},\"description\":\"Calls from the scheduler.\",\"fieldConfig\":{\"defaults\":{\"min\":0,\"unit\":\"reqps\"},\"overrides\":[]},\"gridPos\":{\"h\":8,\"w\":8,\"x\":0,\"y\":14},\"id\":12,\"targets\":[{\"expr\":\"sum by (verb, outcome) (rate(trimtab_extender_requests_total[$__rate_interval]))\",\"legendFormat\":\"{{verb}} {{outcome}}\",\"refId\":\"A\"}],\"title\":\"Calls\",\"type\":\"timeseries\"},{\"datasource\":{\"type\":\"prometheus\",\"uid\":\"${datasource}\"},\"description\":\"The scheduler gives up after one second.\",\"fieldConfig\":{\"defaults\":{\"min\":0,\"unit\":\"s\"},\"overrides\":[]},\"gridPos\":{\"h\":8,\"w\":8,\"x\":8,\"y\":14},\"id\":13,\"targets\":[{\"expr\":\"histogram_quantile(0.99, sum by (verb, le) (rate(trimtab_extender_request_duration_seconds_bucket[$__rate_interval])))\",\"legendFormat\":\"{{verb}}\",\"refId\":\"A\"}],\"title\":\"Time to answer, p99\",\"type\":\"timeseries\"},{\"datasource\":{\"type\":\"prometheus\",\"uid\":\"${datasource}\"},\"description\":\"Pods ranked by each policy, and why the model did not rank some.\",\"fieldConfig\":{\"defaults\":{\"min\":0,\"unit\":\"ops\"},\"overrides\":[]},\"gridPos\":{\"h\":8,\"w\":8,\"x\":16,\"y\":14},\"id\":14,\"targets\":[{\"expr\":\"sum by (policy) (rate(trimtab_decisions_total[$__rate_interval]))\",\"legendFormat\":\"{{policy}}\",\"refId\":\"A\"},{\"expr\":\"sum by (reason) (rate(trimtab_fallbacks_total[$__rate_interval]))\",\"legendFormat\":\"fallback: {{reason}}\",\"refId\":\"B\"}],\"title\":\"Decisions\",\"type\":\"timeseries\"},{\"datasource\":{\"type\":\"prometheus\",\"uid\":\"${datasource}\"},\"description\":\"How the scheduler's choices compare with trimtab's.\",\"fieldConfig\":{\"defaults\":{\"min\":0,\"unit\":\"none\"},\"overrides\":[]},\"gridPos\":{\"h\":8,\"w\":8,\"x\":0,\"y\":22},\"id\":15,\"targets\":[{\"expr\":\"sum by (choice) (increase(trimtab_shadow_choices_total[1h]))\",\"legendFormat\":\"{{choice}}\",\"refId\":\"A\"}],\"title\":\"Shadow mode, last hour\",\"type\":\"timeseries\"},{\"datasource\":{\"type\":\"prometheus\",\"uid\":\"${datasource}\"},\"description\":\"Replicas by model and engine.\",\"fieldConfig\":{\"defaults\":{\"min\":0,\"unit\":\"none\"},\"overrides\":[]},\"gridPos\":{\"h\":8,\"w\":8,\"x\":8,\"y\":22},\"id\":16,\"targets\":[{\"expr\":\"count by (model, engine) (trimtab_model_info)\",\"legendFormat\":\"{{model}} on {{engine}}\",\"refId\":\"A\"}],\"title\":\"Model in use\",\"type\":\"timeseries\"},{\"datasource\":{\"type\":\"prometheus\",\"uid\":\"${datasource}\"},\"description\":\"Pods that the webhook saw.\",\"fieldConfig\":{\"defaults\":{\"min\":0,\"unit\":\"reqps\"},\"overrides\":[]},\"gridPos\":{\"h\":8,\"w\":8,\"x\":16,\"y\":22},\"id\":17,\"targets\":[{\"expr\":\"sum by (outcome) (rate(trimtab_webhook_requests_total[$__rate_interval]))\",\"legendFormat\":\"{{outcome}}\",\"refId\":\"A\"}],\"title\":\"Webhook\",\"type\":\"timeseries\"},{\"gridPos\":{\"h\":1,\"w\":24,\"x\":0,\"y\":30},\"id\":18,\"title\":\"Migration\",\"type\":\"row\"},{\"datasource\":{\"type\":\"prometheus\",\"uid\":\"${datasource}\"},\"description\":\"Finished moves by reason, and those that dry run reported.\",\"fieldConfig\":{\"defaults\":{\"min\":0,\"unit\":\"none\"},\"overrides\":[]},\"gridPos\":{\"h\":8,\"w\":8,\"x\":0,\"y\":31},\"id\":19,\"targets\":[{\"expr\":\"sum by (reason) (increase(trimtab_migrations_total[1h]))\",\"legendFormat\":\"{{reason}}\",\"refId\":\"A\"},{\"expr\":\"sum(increase(trimtab_dry_run_moves_total[1h]))\",\"legendFormat\":\"dry run\",\"refId\":\"B\"}],\"title\":\"Moves, last hour\",\"type\":\"timeseries\"},{\"datasource\":{\"type\":\"prometheus\",\"uid\":\"${datasource}\"},\"description\":\"Moves in the last plan, and under way.\",\"fieldConfig\":{\"defaults\":{\"min\":0,\"unit\":\"none\"},\"overrides\":[]},\"gridPos\":{\"h\":8,\"w\":8,\"x\":8,\"y\":31},\"id\":20,\"targets\":[{\"expr\":\"max(trimtab_planned_moves and on (instance) trimtab_leader == 1)\",\"legendFormat\":\"planned\",\"refId\":\"A\"},{\"expr\":\"max(trimtab_migrations_in_flight)\",\"legendFormat\":\"in flight\",\"refId\":\"B\"}],\"title\":\"Planned and in flight\",\"type\":\"timeseries\"},{\"datasource\":{\"type\":\"prometheus\",\"uid\":\"${datasource}\"},\"description\":\"The share of moves that ended on their planned node.\",\"fieldConfig\":{\"defaults\":{\"min\":0,\"unit\":\"percentunit\"},\"overrides\":[]},\"gridPos\":{\"h\":8,\"w\":8,\"x\":16,\"y\":31},\"id\":21,\"targets\":[{\"expr\":\"max(trimtab_landing_rate and on (instance) trimtab_leader == 1)\",\"legendFormat\":\"landed\",\"refId\":\"A\"}],\"title\":\"Landing rate\",\"type\":\"timeseries\"},{\"datasource\":{\"type\":\"prometheus\",\"uid\":\"${datasource}\"},\"description\":\"By the first reason that applies.\",\"fieldConfig\":{\"defaults\":{\"min\":0,\"unit\":\"none\"},\"overrides\":[]},\"gridPos\":{\"h\":8,\"w\":24,\"x\":0,\"y\":39},\"id\":22,\"targets\":[{\"expr\":\"max by (reason) (trimtab_unmovable_pods and on (instance) trimtab_leader == 1) \\u003e 0\",\"legendFormat\":\"{{reason}}\",\"refId\":\"A\"}],\"title\":\"Pods that may not move\",\"type\":\"timeseries\"}],\"refresh\":\"1m\",\"schemaVersion\":39,\"tags\":[\"kubernetes\",\"scheduling\"],\"templating\":{\"list\":[{\"label\":\"Data source\",\"name\":\"datasource\",\"query\":\"prometheus\",\"type\":\"datasource\"}]},\"time\":{\"from\":\"now-6h\",\"to\":\"now\"},\"title\":\"trimtab\",\"uid\":\"trimtab\"}"
