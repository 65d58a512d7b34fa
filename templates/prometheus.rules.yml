# Alerts for the servers behind llamastead's gateway.
groups:
  - name: llamastead
    interval: 15s
    rules:
      # A model at rest answers "llamastead_at_rest 1", so it is up. The wait outlasts a restart.
      - alert: LlamaServerDown
        expr: up{job="llamastead"} == 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.model }} on {{ $labels.host }} does not answer, or its gateway does not."
      # Tokens are counted only when a request ends, but n_decode_total moves with each batch.
      - alert: LlamaServerStalled
        expr: >-
          llamacpp:requests_processing{job="llamastead"} > 0
          and changes(llamacpp:n_decode_total{job="llamastead"}[1m]) == 0
        for: 3m
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.model }} on {{ $labels.host }} has work, and makes no progress."
      - alert: LlamaServerQueueing
        expr: llamacpp:requests_deferred{job="llamastead"} > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "Requests for {{ $labels.model }} on {{ $labels.host }} wait for a free slot."
