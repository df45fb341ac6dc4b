apiVersion: 1

datasources:
  - name: Prometheus
    uid: prometheus
    type: prometheus
    access: proxy
    url: http://prometheus:9090
    isDefault: true
    jsonData:
      # The scrape interval, from which Grafana works out $__rate_interval.
      timeInterval: 5s
      exemplarTraceIdDestinations:
        - name: trace_id
          datasourceUid: jaeger
        # The browser follows this one, so it names the published port. `$$` is a literal dollar sign.
        - name: trace_id
          url: http://127.0.0.1:16686/trace/$${__value.raw}
          urlDisplayLabel: Open in Jaeger

  - name: Jaeger
    uid: jaeger
    type: jaeger
    access: proxy
    url: http://jaeger:16686
