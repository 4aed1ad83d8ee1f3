global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - ../monitoring/alerts.yml

scrape_configs:
  - job_name: doorbell
    static_configs:
      - targets: ["gateway:9000"]
