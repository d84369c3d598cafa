# Example rules for Prometheus. They take the scrape job to be called `tidings`.
# docs/reference/metrics.md explains the metrics.
groups:
  - name: tidings
    rules:
      - alert: TidingsDown
        expr: up{job="tidings"} == 0
        for: 2m
        labels: {severity: page}
        annotations:
          summary: "{{ $labels.instance }} does not answer. On PostgreSQL, the database may be away."
      - alert: TidingsStoreFailing
        expr: tidings_store_up == 0 or rate(tidings_commit_failures_total[2m]) > 0
        for: 3m
        labels: {severity: page}
        annotations:
          summary: "{{ $labels.instance }} cannot use its store. Its log has the cause, such as a full disk."
      - alert: TidingsNotSending
        expr: sum by (job) (tidings_partitions_held) < 64
        for: 2m
        labels: {severity: page}
        annotations:
          summary: Some organizations have no node that sends for them.
      - alert: TidingsOutboxStuck
        expr: rate(tidings_outbox_failures_total[2m]) > 0
        for: 5m
        labels: {severity: page}
        annotations:
          summary: "{{ $labels.instance }} cannot drain the outbox. Its log has the cause."
      - alert: TidingsRefusingRequests
        expr: |
          sum by (instance) (rate(tidings_http_responses_total{code=~"5.."}[5m]))
            / sum by (instance) (rate(tidings_http_responses_total[5m])) > 0.01
        for: 10m
        labels: {severity: page}
        annotations:
          summary: "{{ $labels.instance }} fails more than one request in a hundred."
      - alert: TidingsAttemptsFailing
        # One customer's outage is theirs. Most attempts failing before any answer points to your network or DNS.
        expr: |
          sum by (job) (rate(tidings_attempts_total{result!~"success|http_status"}[10m]))
            / sum by (job) (rate(tidings_attempts_total[10m])) > 0.8
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: Most attempts reach no receiver.
      - alert: TidingsDeliveriesLate
        expr: histogram_quantile(0.5, sum by (job, le) (rate(tidings_delivery_latency_seconds_bucket[10m]))) > 30
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: Half of the first attempts start more than 30 s after their event.
      - alert: TidingsBacklogLarge
        # A paused endpoint has a backlog too, and its age says nothing of Tidings. So this goes by size.
        expr: max by (job) (tidings_backlog_deliveries) > 500000
        for: 30m
        labels: {severity: ticket}
        annotations:
          summary: More than half a million deliveries are waiting.
      - alert: TidingsReaderBehind
        expr: max by (job, reader) (tidings_reader_lag_seconds) > 300
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: "The {{ $labels.reader }} reader is more than five minutes behind, and retention waits for it."
      - alert: TidingsCommitsSlow
        expr: histogram_quantile(0.9, sum by (instance, le) (rate(tidings_commit_duration_seconds_bucket[10m]))) > 0.25
        for: 15m
        labels: {severity: ticket}
        annotations:
          summary: "One commit in ten on {{ $labels.instance }} takes more than 250 ms."
      - alert: TidingsClockNotTrusted
        # A leap of up to a week is trusted after an hour, so this also fires for one that needs nothing from you.
        expr: tidings_clock_trusted == 0
        for: 5m
        labels: {severity: page}
        annotations:
          summary: "{{ $labels.instance }} does not trust its clock, and deletes nothing. See docs/guides/confirm-the-time.md."
      - alert: TidingsClockLeaping
        expr: increase(tidings_clock_leaps_total[1h]) > 0
        labels: {severity: ticket}
        annotations:
          summary: "The wall clock of {{ $labels.instance }} has leapt. Receivers refuse what a wrong clock signs."
      - alert: TidingsOutOfDescriptors
        expr: rate(tidings_attempts_postponed_total[5m]) > 0
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: "{{ $labels.instance }} is putting attempts off. Raise its limit on open files."
