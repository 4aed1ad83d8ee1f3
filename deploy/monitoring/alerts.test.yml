# For `promtool test rules`. Each test has a case that must stay quiet.
rule_files: [alerts.yml]

tests:
  - name: a dead gateway, but not a restart or another job
    interval: 1m
    input_series:
      - series: up{job="doorbell", instance="dead"}
        values: 1 0x9
      - series: up{job="doorbell", instance="restarted"}
        values: 1 1 1 1 0 0 1
      - series: up{job="other", instance="other"}
        values: 0x9
    alert_rule_test:
      - alertname: DoorbellDown
        eval_time: 5m
        exp_alerts:
          - exp_labels: { job: doorbell, instance: dead, severity: critical }
            exp_annotations: { summary: "A gateway does not answer, or Prometheus knows of none." }

  - name: no gateway is scraped
    interval: 1m
    input_series:
      - series: up{job="other", instance="other"}
        values: 1x9
    alert_rule_test:
      - { alertname: DoorbellDown, eval_time: 1m, exp_alerts: [] }
      - alertname: DoorbellDown
        eval_time: 5m
        exp_alerts:
          - exp_labels: { job: doorbell, severity: critical }
            exp_annotations: { summary: "A gateway does not answer, or Prometheus knows of none." }

  - name: a broker that was lost or never reached, but not a gateway without one
    interval: 1m
    input_series:
      - series: doorbell_bus_up{job="doorbell", instance="lost"}
        values: 1 0x9
      - series: doorbell_bus_up{job="doorbell", instance="never"}
        values: 0x9
      - series: doorbell_bus_up{job="doorbell", instance="fine"}
        values: 1x9
      - series: doorbell_bus_up{job="alone", instance="alone"}
        values: 0x9
      - series: doorbell_bus_configured{job="doorbell", instance="lost"}
        values: 1x9
      - series: doorbell_bus_configured{job="doorbell", instance="never"}
        values: 1x9
      - series: doorbell_bus_configured{job="doorbell", instance="fine"}
        values: 1x9
      - series: doorbell_bus_configured{job="alone", instance="alone"}
        values: 0x9
    alert_rule_test:
      - alertname: DoorbellBrokerDown
        eval_time: 5m
        exp_alerts:
          - exp_labels: { job: doorbell, instance: lost, severity: critical }
            exp_annotations: { summary: "The gateway is cut off from its broker, and its clients hear nothing." }
          - exp_labels: { job: doorbell, instance: never, severity: critical }
            exp_annotations: { summary: "The gateway is cut off from its broker, and its clients hear nothing." }

  - name: lasting refusals, but not a burst or a drain
    interval: 1m
    input_series:
      - series: doorbell_refused_total{job="doorbell", instance="full", reason="descriptors"}
        values: 0+9x10
      - series: doorbell_refused_total{job="doorbell", instance="burst", reason="overloaded"}
        values: 0x7 900x2
      - series: doorbell_refused_total{job="doorbell", instance="leaving", reason="draining"}
        values: 0+9x10
    alert_rule_test:
      - alertname: DoorbellRefusingClients
        eval_time: 9m
        exp_alerts:
          - exp_labels: { job: doorbell, instance: full, severity: critical, reason: descriptors }
            exp_annotations: { summary: "New clients get 503: descriptors." }

  - name: over four fifths full
    interval: 1m
    input_series:
      - series: doorbell_connections{job="doorbell", instance="full"}
        values: 850x15
      - series: doorbell_connections_max{job="doorbell", instance="full"}
        values: 1000x15
      - series: doorbell_connections{job="doorbell", instance="fine"}
        values: 750x15
      - series: doorbell_connections_max{job="doorbell", instance="fine"}
        values: 1000x15
    alert_rule_test:
      - alertname: DoorbellNearlyFull
        eval_time: 15m
        exp_alerts:
          - exp_labels: { job: doorbell, instance: full, severity: warning }
            exp_annotations: { summary: "The gateway holds 85% of the clients that it may." }

  - name: 5% of events are late, but not 0.5%
    interval: 1m
    input_series:
      - series: doorbell_delivery_delay_seconds_bucket{job="doorbell", instance="slow", le="0.8192"}
        values: 0+950x15
      - series: doorbell_delivery_delay_seconds_bucket{job="doorbell", instance="slow", le="1.6384"}
        values: 0+1000x15
      - series: doorbell_delivery_delay_seconds_bucket{job="doorbell", instance="slow", le="+Inf"}
        values: 0+1000x15
      - series: doorbell_delivery_delay_seconds_bucket{job="doorbell", instance="fine", le="0.8192"}
        values: 0+995x15
      - series: doorbell_delivery_delay_seconds_bucket{job="doorbell", instance="fine", le="1.6384"}
        values: 0+1000x15
      - series: doorbell_delivery_delay_seconds_bucket{job="doorbell", instance="fine", le="+Inf"}
        values: 0+1000x15
    alert_rule_test:
      - alertname: DoorbellSlowDelivery
        eval_time: 15m
        exp_alerts:
          - exp_labels: { job: doorbell, instance: slow, severity: warning }
            exp_annotations: { summary: "Over 1% of events wait more than a second in the gateway." }

  - name: TCP memory near pressure, but not at the budget of a paced fan-out
    interval: 1m
    input_series:
      - series: doorbell_host_tcp_memory_bytes{job="doorbell", instance="high"}
        values: 95x9
      - series: doorbell_host_tcp_memory_pressure_bytes{job="doorbell", instance="high"}
        values: 100x9
      - series: doorbell_host_tcp_memory_bytes{job="doorbell", instance="paced"}
        values: 75x9
      - series: doorbell_host_tcp_memory_pressure_bytes{job="doorbell", instance="paced"}
        values: 100x9
    alert_rule_test:
      - alertname: DoorbellTcpMemoryHigh
        eval_time: 9m
        exp_alerts:
          - exp_labels: { job: doorbell, instance: high, severity: warning }
            exp_annotations: { summary: "The kernel is close to starving every socket on the host." }

  - name: each kind of loss, but not one restart of the broker
    interval: 1m
    input_series:
      - series: doorbell_bus_gaps_total{job="doorbell", instance="flapping"}
        values: 0+1x9
      - series: doorbell_bus_gaps_total{job="doorbell", instance="once"}
        values: 0x4 1x4
      - series: doorbell_bus_invalid_total{job="doorbell", instance="bad-bus"}
        values: 0x4 1x4
      - series: doorbell_consumer_gaps_total{job="doorbell", instance="trimmed"}
        values: 0x4 1x4
      - series: doorbell_consumer_invalid_total{job="doorbell", instance="bad-source"}
        values: 0x4 1x4
    alert_rule_test:
      - alertname: DoorbellLosingEvents
        eval_time: 9m
        exp_alerts:
          - exp_labels: { job: doorbell, instance: flapping, severity: warning }
            exp_annotations: { summary: "Events from a broker were lost or dropped, and their publishers do not know." }
          - exp_labels: { job: doorbell, instance: bad-bus, severity: warning }
            exp_annotations: { summary: "Events from a broker were lost or dropped, and their publishers do not know." }
          - exp_labels: { job: doorbell, instance: trimmed, severity: warning }
            exp_annotations: { summary: "Events from a broker were lost or dropped, and their publishers do not know." }
          - exp_labels: { job: doorbell, instance: bad-source, severity: warning }
            exp_annotations: { summary: "Events from a broker were lost or dropped, and their publishers do not know." }

  - name: a consumer that keeps failing, but not one that recovered
    interval: 1m
    input_series:
      - series: doorbell_consumer_failures_total{job="doorbell", instance="cut-off"}
        values: 0+5x9
      - series: doorbell_consumer_retries_total{job="doorbell", instance="stuck"}
        values: 0+5x9
      - series: doorbell_consumer_failures_total{job="doorbell", instance="recovered"}
        values: 0 5x9
    alert_rule_test:
      - alertname: DoorbellConsumerFailing
        eval_time: 9m
        exp_alerts:
          - exp_labels: { job: doorbell, instance: cut-off, severity: warning }
            exp_annotations: { summary: "A durable source keeps failing, and its events wait." }
          - exp_labels: { job: doorbell, instance: stuck, severity: warning }
            exp_annotations: { summary: "A durable source keeps failing, and its events wait." }

  - name: a tenth of calls fail, but not a hundredth
    interval: 1m
    input_series:
      - series: doorbell_webhook_calls_total{job="doorbell", instance="failing"}
        values: 0+100x9
      - series: doorbell_webhook_failures_total{job="doorbell", instance="failing"}
        values: 0+10x9
      - series: doorbell_webhook_calls_total{job="doorbell", instance="fine"}
        values: 0+100x9
      - series: doorbell_webhook_failures_total{job="doorbell", instance="fine"}
        values: 0+1x9
    alert_rule_test:
      - alertname: DoorbellWebhooksFailing
        eval_time: 9m
        exp_alerts:
          - exp_labels: { job: doorbell, instance: failing, severity: warning }
            exp_annotations: { summary: "10% of calls to webhooks fail." }

  - name: a certificate in its last week or past it, but not a gateway without one
    interval: 1m
    input_series:
      - series: doorbell_tls_certificate_expiry_timestamp_seconds{job="doorbell", instance="soon"}
        values: 518520x2
      - series: doorbell_tls_certificate_expiry_timestamp_seconds{job="doorbell", instance="past"}
        values: 60x2
      - series: doorbell_tls_certificate_expiry_timestamp_seconds{job="doorbell", instance="later"}
        values: 691320x2
      - series: doorbell_tls_certificate_expiry_timestamp_seconds{job="doorbell", instance="plain"}
        values: 0x2
    alert_rule_test:
      - alertname: DoorbellCertificateExpiring
        eval_time: 2m
        exp_alerts:
          - exp_labels: { job: doorbell, instance: soon, severity: warning }
            exp_annotations: { summary: "Time left for the TLS certificate in use: 6d 0h 0m 0s." }
          - exp_labels: { job: doorbell, instance: past, severity: warning }
            exp_annotations: { summary: "Time left for the TLS certificate in use: -1m 0s." }

  - name: a backend that takes no reports, but not one that fails now and then
    interval: 1m
    input_series:
      - series: doorbell_report_failures_total{job="doorbell", instance="stuck"}
        values: 0+4x10
      - series: doorbell_reports_sent_total{job="doorbell", instance="stuck"}
        values: 7x10
      - series: doorbell_report_failures_total{job="doorbell", instance="flaky"}
        values: 0+4x10
      - series: doorbell_reports_sent_total{job="doorbell", instance="flaky"}
        values: 0+100x10
    alert_rule_test:
      - alertname: DoorbellReportsFailing
        eval_time: 8m
        exp_alerts:
          - exp_labels: { job: doorbell, instance: stuck, severity: warning }
            exp_annotations: { summary: "The backend takes no reports, so they pile up." }

  - name: a failed reload, for a quarter of an hour
    interval: 1m
    input_series:
      - series: doorbell_reload_failures_total{job="doorbell", instance="a"}
        values: 0 0 1x20
    alert_rule_test:
      - alertname: DoorbellReloadFailed
        eval_time: 3m
        exp_alerts:
          - exp_labels: { job: doorbell, instance: a, severity: warning }
            exp_annotations: { summary: "A reload was refused, so the old settings and certificate are in force." }
      - { alertname: DoorbellReloadFailed, eval_time: 20m, exp_alerts: [] }

  - name: a failed upgrade, but not a counter that starts again
    interval: 1m
    input_series:
      - series: doorbell_upgrade_failures_total{job="doorbell", instance="failed"}
        values: 0 0 1 1
      - series: doorbell_upgrade_failures_total{job="doorbell", instance="replaced"}
        values: 1 1 0 0
    alert_rule_test:
      - alertname: DoorbellUpgradeFailed
        eval_time: 3m
        exp_alerts:
          - exp_labels: { job: doorbell, instance: failed, severity: warning }
            exp_annotations: { summary: "A live upgrade failed, so the old binary still serves." }
