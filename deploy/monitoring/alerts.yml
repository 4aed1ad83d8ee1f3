# Prometheus rules, for gateways that are scraped as the job "doorbell".
# docs/operations.md says what to do about each, under the alert's name.
groups:
  - name: doorbell
    rules:
      - alert: DoorbellDown
        expr: up{job="doorbell"} == 0 or absent(up{job="doorbell"})
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: A gateway does not answer, or Prometheus knows of none.

      - alert: DoorbellBrokerDown
        expr: doorbell_bus_up == 0 and doorbell_bus_configured == 1
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: The gateway is cut off from its broker, and its clients hear nothing.

      - alert: DoorbellRefusingClients
        expr: rate(doorbell_refused_total{reason=~"overloaded|descriptors|connection_limit|connection_rate|partial_input"}[2m]) > 0
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "New clients get 503: {{ $labels.reason }}."

      - alert: DoorbellNearlyFull
        expr: doorbell_connections / doorbell_connections_max > 0.8
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: The gateway holds {{ $value | humanizePercentage }} of the clients that it may.

      - alert: DoorbellSlowDelivery
        expr: histogram_quantile(0.99, rate(doorbell_delivery_delay_seconds_bucket[5m])) > 1
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: Over 1% of events wait more than a second in the gateway.

      - alert: DoorbellTcpMemoryHigh
        expr: doorbell_host_tcp_memory_bytes / doorbell_host_tcp_memory_pressure_bytes > 0.9
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: The kernel is close to starving every socket on the host.

      - alert: DoorbellLosingEvents
        expr: |
          increase(doorbell_bus_gaps_total[30m]) > 3
          or increase(doorbell_bus_invalid_total[30m]) > 0
          or increase(doorbell_consumer_gaps_total[30m]) > 0
          or increase(doorbell_consumer_invalid_total[30m]) > 0
        labels: { severity: warning }
        annotations:
          summary: Events from a broker were lost or dropped, and their publishers do not know.

      - alert: DoorbellConsumerFailing
        expr: rate(doorbell_consumer_failures_total[2m]) > 0 or rate(doorbell_consumer_retries_total[2m]) > 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: A durable source keeps failing, and its events wait.

      - alert: DoorbellWebhooksFailing
        expr: rate(doorbell_webhook_failures_total[2m]) / rate(doorbell_webhook_calls_total[2m]) > 0.05
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $value | humanizePercentage }} of calls to webhooks fail."

      - alert: DoorbellReportsFailing
        expr: rate(doorbell_report_failures_total[2m]) > 0 and rate(doorbell_reports_sent_total[2m]) == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: The backend takes no reports, so they pile up.

      - alert: DoorbellCertificateExpiring
        expr: (doorbell_tls_certificate_expiry_timestamp_seconds > 0) - time() < 7 * 86400
        labels: { severity: warning }
        annotations:
          summary: "Time left for the TLS certificate in use: {{ $value | humanizeDuration }}."

      - alert: DoorbellReloadFailed
        expr: increase(doorbell_reload_failures_total[15m]) > 0
        labels: { severity: warning }
        annotations:
          summary: A reload was refused, so the old settings and certificate are in force.

      - alert: DoorbellUpgradeFailed
        expr: increase(doorbell_upgrade_failures_total[15m]) > 0
        labels: { severity: warning }
        annotations:
          summary: A live upgrade failed, so the old binary still serves.
