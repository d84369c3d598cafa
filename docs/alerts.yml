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
      - alert: TidingsGone
        # A node that service discovery no longer lists has no `up` at all, so TidingsDown cannot fire for it.
        expr: absent(up{job="tidings"})
        for: 2m
        labels: {severity: page}
        annotations:
          summary: Prometheus knows of no node to scrape.
      - alert: TidingsRestarting
        # A node that crashes and comes back at once is never down for long enough.
        expr: changes(tidings_start_time_seconds[30m]) > 2
        labels: {severity: page}
        annotations:
          summary: "{{ $labels.instance }} keeps restarting. The end of its log has the cause, such as a failing disk."
      - alert: TidingsStoreHeld
        expr: max by (job) (tidings_store_held) == 1
        for: 15m
        labels: {severity: page}
        annotations:
          summary: The store was restored from a backup, and sends nothing until you resume it.
      - alert: TidingsStoreFailing
        expr: tidings_store_up == 0 or tidings_store_writable == 0 or rate(tidings_commit_failures_total[2m]) > 0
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
      - alert: TidingsOutboxMissing
        # No node can count the rows then, so TidingsOutboxNotDrained cannot fire.
        # Remove this rule if you have given up the outbox for good.
        expr: min by (job) (tidings_outbox_missing) == 1
        for: 5m
        labels: {severity: page}
        annotations:
          summary: This installation has had an outbox, but no node has --outbox-url.
      - alert: TidingsOutboxNotDrained
        expr: |
          max by (job) (tidings_outbox_rows{state="pending"}) > 0
            and sum by (job) (rate(tidings_outbox_results_total[5m])) == 0
        for: 5m
        labels: {severity: page}
        annotations:
          summary: No node takes the outbox's rows. Every node needs --outbox-url.
      - alert: TidingsOutboxRowsRefused
        expr: max by (job) (tidings_outbox_rows{state="refused"}) > 0
        for: 5m
        labels: {severity: ticket}
        annotations:
          summary: "{{ $value }} rows of the outbox were refused. Read their `error`, and correct or delete them."
      - alert: TidingsOutboxRowsWaiting
        expr: max by (job) (tidings_outbox_rows{state="waiting"}) > 0
        for: 30m
        labels: {severity: ticket}
        annotations:
          summary: "{{ $value }} rows of the outbox wait for an organization or a resource that does not exist."
      - alert: TidingsSourceRefusedEvents
        # These requests were signed, so each is an event that its sender may have given up on.
        expr: sum by (job) (increase(tidings_source_refusals_total{reason="content"}[1h])) > 0
        labels: {severity: ticket}
        annotations:
          summary: A source has refused a signed request. The log says which, and why.
      - alert: TidingsSourceSignaturesFailing
        expr: sum by (job) (rate(tidings_source_refusals_total{reason="signature"}[15m])) > 0
        for: 30m
        labels: {severity: ticket}
        annotations:
          summary: Requests to a source keep failing their signature. Its sender may have another secret or clock.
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
      - alert: TidingsOutOfConnections
        expr: rate(tidings_http_connections_displaced_total[5m]) > 0
        for: 10m
        labels: {severity: ticket}
        annotations:
          summary: "{{ $labels.instance }} is closing idle and slow connections to make room for new ones."
      - alert: TidingsLoggingErrors
        # This covers the work that has no alert of its own, such as retention, replays and checkpoints.
        expr: rate(tidings_errors_logged_total[15m]) > 0
        for: 20m
        labels: {severity: ticket}
        annotations:
          summary: "{{ $labels.instance }} keeps logging errors."
