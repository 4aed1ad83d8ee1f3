# A gateway with a bus and monitoring, all published on loopback. docs/deploy.md writes the .env.
name: doorbell

services:
  gateway:
    build:
      context: ../..
      dockerfile: deploy/Dockerfile
    image: doorbell
    # An image of this name in a registry would be someone else's.
    pull_policy: build
    environment:
      DOORBELL_HTTP_API_KEY: ${DOORBELL_HTTP_API_KEY:?put a fresh secret in .env}
      DOORBELL_CLIENT_TOKEN_HMAC_SECRET_KEY: ${DOORBELL_CLIENT_TOKEN_HMAC_SECRET_KEY:?put a fresh secret in .env}
    volumes:
      - ./doorbell.toml:/etc/doorbell/doorbell.toml:ro
      - state:/var/lib/doorbell
    ports:
      - 127.0.0.1:8000:8000
      - 127.0.0.1:9000:9000
    depends_on: [nats]
    restart: unless-stopped
    # A little over shutdown.timeout. The default of 10s would cut the drain short.
    stop_grace_period: 35s
    ulimits:
      nofile: 1048576
    # A container has its own copy of these two. deploy/sysctl.conf gives the reason.
    sysctls:
      net.core.somaxconn: 13000
      net.ipv4.tcp_max_syn_backlog: 13000
    read_only: true
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]

  # It asks for no password, so only this project's containers can reach it.
  nats:
    image: nats:2.11
    restart: unless-stopped

  prometheus:
    image: prom/prometheus:v3.5.0
    volumes:
      - ./prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - ../monitoring/alerts.yml:/etc/monitoring/alerts.yml:ro
      - prometheus:/prometheus
    ports:
      - 127.0.0.1:9090:9090
    restart: unless-stopped

  grafana:
    image: grafana/grafana:12.1.0
    environment:
      GF_SECURITY_ADMIN_PASSWORD: ${GRAFANA_PASSWORD:?put a fresh secret in .env}
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/monitoring/dashboard.json
    volumes:
      - ./grafana-datasource.yml:/etc/grafana/provisioning/datasources/doorbell.yml:ro
      - ./grafana-dashboards.yml:/etc/grafana/provisioning/dashboards/doorbell.yml:ro
      - ../monitoring/dashboard.json:/etc/monitoring/dashboard.json:ro
    ports:
      - 127.0.0.1:3000:3000
    depends_on: [prometheus]
    restart: unless-stopped

volumes:
  prometheus:
  state:
