receivers:
  otlp:
    protocols:
      grpc:
        endpoint: 0.0.0.0:4317
      http:
        endpoint: 0.0.0.0:4318

processors:
  # Jaeger's rows show a span's name and no attribute, so `pull` becomes `pull app`. Subjects can be generated
  # names: do this after anything that makes metrics from span names.
  transform/subjects:
    error_mode: ignore
    trace_statements:
      - >-
        set(span.name, Concat([span.name, span.attributes["podspan.subject"]], " "))
        where span.attributes["podspan.subject"] != nil and span.name != "stuck"
      # Each pod's token volume has a name of its own, which would flood Jaeger's list of operations.
      - replace_pattern(span.name, "kube-api-access-.*", "kube-api-access")

exporters:
  otlp_grpc/jaeger:
    endpoint: jaeger:4317
    tls:
      insecure: true

service:
  pipelines:
    traces:
      receivers: [otlp]
      processors: [transform/subjects]
      exporters: [otlp_grpc/jaeger]
