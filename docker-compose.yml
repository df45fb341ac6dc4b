# podspan's demo with a whole observability stack around it: `docker compose up --build`. See docs/demo.md.
# Nothing here asks for a password, so every port is published on loopback only.
name: podspan

services:
  podspan:
    build:
      context: .
      dockerfile: deploy/Dockerfile
    command:
      - demo
      - --api-listen=0.0.0.0:9465
      - --metrics-listen=0.0.0.0:9464
      - --span-subjects
      - --trace-url=http://127.0.0.1:16686/trace/{traceId}
      - --metric-labels=namespace,workload
    environment:
      OTEL_EXPORTER_OTLP_TRACES_ENDPOINT: http://collector:4318/v1/traces
    read_only: true
    cap_drop: [ALL]
    ports:
      - 127.0.0.1:9464:9464
      - 127.0.0.1:9465:9465
    depends_on: [collector]

  collector:
    image: ghcr.io/open-telemetry/opentelemetry-collector-releases/opentelemetry-collector-contrib:0.159.0
    command: [--config=/etc/collector.yaml]
    volumes:
      - ./deploy/compose/collector.yaml:/etc/collector.yaml:ro
    ports:
      - 127.0.0.1:4317:4317
      - 127.0.0.1:4318:4318
    depends_on: [jaeger]

  # With no configuration, Jaeger takes OTLP and keeps traces in memory.
  jaeger:
    image: quay.io/jaegertracing/jaeger:2.19.0
    environment:
      JAEGER_LISTEN_HOST: 0.0.0.0
    ports:
      - 127.0.0.1:16686:16686

  prometheus:
    image: quay.io/prometheus/prometheus:v3.13.1
    command:
      - --config.file=/etc/prometheus/prometheus.yaml
      - --storage.tsdb.path=/prometheus
      - --enable-feature=exemplar-storage
    volumes:
      - ./deploy/compose/prometheus.yaml:/etc/prometheus/prometheus.yaml:ro
      - ./deploy/rules/podspan.rules.yaml:/etc/prometheus/podspan.rules.yaml:ro
    ports:
      - 127.0.0.1:9090:9090

  grafana:
    image: grafana/grafana:13.1.0
    environment:
      GF_AUTH_ANONYMOUS_ENABLED: "true"
      # A viewer may not open Explore, where an exemplar's trace is shown.
      GF_AUTH_ANONYMOUS_ORG_ROLE: Editor
      GF_AUTH_DISABLE_LOGIN_FORM: "true"
      GF_ANALYTICS_REPORTING_ENABLED: "false"
      GF_DASHBOARDS_DEFAULT_HOME_DASHBOARD_PATH: /etc/grafana/dashboards/fleet.json
    volumes:
      - ./deploy/compose/grafana/datasources.yaml:/etc/grafana/provisioning/datasources/podspan.yaml:ro
      - ./deploy/compose/grafana/dashboards.yaml:/etc/grafana/provisioning/dashboards/podspan.yaml:ro
      - ./dashboards:/etc/grafana/dashboards:ro
    ports:
      - 127.0.0.1:3000:3000
    depends_on: [jaeger, prometheus]
