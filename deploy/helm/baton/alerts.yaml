# Prometheus alert rules. docs/operations.md says what to do on each.
groups:
  - name: baton-gateway
    rules:
      - alert: BatonDown
        # A target is a Baton if it has shown Baton's metrics, so no job name is assumed.
        expr: up == 0 and on (job, instance) last_over_time(baton_build_info[1d])
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "Baton at {{ $labels.instance }} does not answer scrapes."

      - alert: BatonJournalDown
        expr: min by (namespace, job) (baton_journal_up) == 0
        for: 2m
        labels: { severity: critical }
        annotations:
          summary: "{{ $labels.job }} cannot use its journal, so detached work is paused or refused."

      - alert: BatonConfigRefused
        expr: min by (namespace, job) (baton_config_last_reload_successful) == 0
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.job }} refuses its config file, and could not restart with it."

      - alert: BatonOverloaded
        expr: sum by (namespace, job, agent) (rate(baton_refusals_total{reason="OVERLOADED"}[5m])) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "A limit keeps turning away calls to {{ $labels.agent }}."

      - alert: BatonMemoryShort
        # Large work is held back from 87.5% on, and a burst may be refused between two scrapes.
        expr: |
          max by (namespace, job) (baton_memory_used_bytes / baton_memory_capacity_bytes) > 0.85
            or sum by (namespace, job) (rate(baton_memory_refusals_total[5m])) > 0
        for: 10m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.job }} is short of memory, and slows or refuses large work."

      - alert: BatonSpansLost
        expr: sum by (namespace, job) (rate(baton_failed_spans_total[5m])) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.job }} cannot export its spans."

  - name: baton-agents
    rules:
      - alert: BatonAgentDown
        expr: max by (namespace, job, agent) (baton_breaker_open) == 1
        for: 5m
        labels: { severity: critical }
        annotations:
          summary: "The circuit breaker of {{ $labels.agent }} is open."

      - alert: BatonHandoffsBreaking
        # The count keeps one bad call to a quiet agent from raising it.
        expr: |
          (sum by (namespace, job, agent) (increase(baton_handoffs_total{reason!=""}[10m])) >= 3)
            / sum by (namespace, job, agent) (increase(baton_handoffs_total[10m])) > 0.05
        for: 10m
        labels: { severity: critical }
        annotations:
          summary: "{{ $value | humanizePercentage }} of handoffs to {{ $labels.agent }} break."

      - alert: BatonAgentFailing
        expr: |
          (sum by (namespace, job, agent) (increase(baton_handoffs_total{state=~"failed|rejected",reason=""}[15m])) >= 5)
            / sum by (namespace, job, agent) (increase(baton_handoffs_total[15m])) > 0.25
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.agent }} fails or rejects {{ $value | humanizePercentage }} of its work."

      - alert: BatonTasksLeftRunning
        expr: sum by (namespace, job, agent) (increase(baton_remote_cancels_total{result="failed"}[30m])) > 0
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.agent }} may be running tasks that Baton could not cancel."

      - alert: BatonAgentSlow
        expr: |
          histogram_quantile(0.95,
            sum by (namespace, job, agent, le) (rate(baton_time_to_first_text_seconds_bucket[10m]))) > 60
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.agent }} says nothing for over a minute in more than 5% of handoffs."

      - alert: BatonEventsSkipped
        expr: sum by (namespace, job, agent) (rate(baton_skipped_events_total[10m])) > 0
        for: 15m
        labels: { severity: warning }
        annotations:
          summary: "{{ $labels.agent }} keeps sending events that cannot be read, so answers may have holes."

      - alert: BatonQuestionsWaiting
        expr: max by (namespace, job, agent) (baton_oldest_question_age_seconds) > 3600
        for: 5m
        labels: { severity: warning }
        annotations:
          summary: "A question of {{ $labels.agent }} has waited over an hour for a person."
