apiVersion: v2
name: podspan
description: A node agent that explains why each pod took so long to start
type: application
version: 0.1.0
appVersion: "0.1.0"
keywords: [opentelemetry, prometheus, tracing, slo]
