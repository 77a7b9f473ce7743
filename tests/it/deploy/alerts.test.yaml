# For `promtool test rules`. Each alert fires for the series named `bad`, and for no other.
rule_files: [../../../deploy/helm/baton/alerts.yaml]
tests:
  - interval: 1m
    input_series:
      - { series: 'up{job="j",instance="bad"}', values: 1 0x30 }
      - { series: 'baton_build_info{job="j",instance="bad"}', values: 1 stale }
      - { series: 'up{job="j",instance="good"}', values: 1x30 }
      - { series: 'baton_build_info{job="j",instance="good"}', values: 1x30 }
      - { series: 'up{job="no-baton",instance="other"}', values: 0x30 }
    alert_rule_test:
      - alertname: BatonDown
        eval_time: 30m
        exp_alerts:
          - exp_labels: { severity: critical, job: j, instance: bad }
            exp_annotations: { summary: Baton at bad does not answer scrapes. }

  - interval: 1m
    input_series:
      - { series: 'baton_journal_up{job="bad",instance="a"}', values: 0x30 }
      - { series: 'baton_journal_up{job="bad",instance="b"}', values: 1x30 }
      - { series: 'baton_journal_up{job="restarting"}', values: 1x28 0 0 }
      - { series: 'baton_config_last_reload_successful{job="bad"}', values: 0x30 }
      - { series: 'baton_config_last_reload_successful{job="good"}', values: 1x30 }
      - { series: 'baton_failed_spans_total{job="bad"}', values: 0+9x30 }
      - { series: 'baton_failed_spans_total{job="once"}', values: 0x26 9x3 }
    alert_rule_test:
      - alertname: BatonJournalDown
        eval_time: 30m
        exp_alerts:
          - exp_labels: { severity: critical, job: bad }
            exp_annotations: { summary: "bad cannot use its journal, so detached work is paused or refused." }
      - alertname: BatonConfigRefused
        eval_time: 30m
        exp_alerts:
          - exp_labels: { severity: warning, job: bad }
            exp_annotations: { summary: "bad refuses its config file, and could not restart with it." }
      - alertname: BatonSpansLost
        eval_time: 30m
        exp_alerts:
          - exp_labels: { severity: warning, job: bad }
            exp_annotations: { summary: bad cannot export its spans. }

  - interval: 1m
    input_series:
      - { series: 'baton_refusals_total{agent="bad",reason="OVERLOADED"}', values: 0+1x30 }
      - { series: 'baton_refusals_total{agent="burst",reason="OVERLOADED"}', values: 0x26 500x3 }
      - { series: 'baton_refusals_total{agent="other",reason="INVALID_REQUEST"}', values: 0+1x30 }
      - { series: 'baton_breaker_open{agent="bad"}', values: 1x30 }
      - { series: 'baton_breaker_open{agent="restarting"}', values: 0x28 1 1 }
      - { series: 'baton_skipped_events_total{agent="bad"}', values: 0+1x30 }
      - { series: 'baton_skipped_events_total{agent="once"}', values: 0x24 1x5 }
      - { series: 'baton_remote_cancels_total{agent="bad",result="failed"}', values: 0x24 1x5 }
      - { series: 'baton_remote_cancels_total{agent="good",result="confirmed"}', values: 0+1x30 }
    alert_rule_test:
      - alertname: BatonTasksLeftRunning
        eval_time: 30m
        exp_alerts:
          - exp_labels: { severity: warning, agent: bad }
            exp_annotations: { summary: bad may be running tasks that Baton could not cancel. }
      - alertname: BatonOverloaded
        eval_time: 30m
        exp_alerts:
          - exp_labels: { severity: warning, agent: bad }
            exp_annotations: { summary: A limit keeps turning away calls to bad. }
      - alertname: BatonAgentDown
        eval_time: 30m
        exp_alerts:
          - exp_labels: { severity: critical, agent: bad }
            exp_annotations: { summary: The circuit breaker of bad is open. }
      - alertname: BatonEventsSkipped
        eval_time: 30m
        exp_alerts:
          - exp_labels: { severity: warning, agent: bad }
            exp_annotations: { summary: "bad keeps sending events that cannot be read, so answers may have holes." }

  - interval: 1m
    input_series:
      - { series: 'baton_handoffs_total{agent="bad",state="completed"}', values: 0+6x40 }
      - { series: 'baton_handoffs_total{agent="bad",state="failed",reason="STREAM_BROKEN"}', values: 0+1x40 }
      - { series: 'baton_handoffs_total{agent="bad",state="failed"}', values: 0+2x40 }
      - { series: 'baton_handoffs_total{agent="bad",state="rejected"}', values: 0+1x40 }
      - { series: 'baton_handoffs_total{agent="busy",state="completed"}', values: 0+98x40 }
      - { series: 'baton_handoffs_total{agent="busy",state="failed",reason="STREAM_BROKEN"}', values: 0+1x40 }
      - { series: 'baton_handoffs_total{agent="busy",state="failed"}', values: 0+1x40 }
      - { series: 'baton_handoffs_total{agent="quiet",state="failed",reason="STREAM_BROKEN"}', values: 0+0.1x40 }
      - { series: 'baton_handoffs_total{agent="quiet",state="failed"}', values: 0+0.1x40 }
    alert_rule_test:
      - alertname: BatonHandoffsBreaking
        eval_time: 40m
        exp_alerts:
          - exp_labels: { severity: critical, agent: bad }
            exp_annotations: { summary: 10% of handoffs to bad break. }
      - alertname: BatonAgentFailing
        eval_time: 40m
        exp_alerts:
          - exp_labels: { severity: warning, agent: bad }
            exp_annotations: { summary: bad fails or rejects 30% of its work. }

  - interval: 1m
    input_series:
      - { series: 'baton_time_to_first_text_seconds_bucket{agent="bad",le="60"}', values: 0+90x30 }
      - { series: 'baton_time_to_first_text_seconds_bucket{agent="bad",le="120"}', values: 0+100x30 }
      - { series: 'baton_time_to_first_text_seconds_bucket{agent="bad",le="+Inf"}', values: 0+100x30 }
      - { series: 'baton_time_to_first_text_seconds_bucket{agent="good",le="60"}', values: 0+97x30 }
      - { series: 'baton_time_to_first_text_seconds_bucket{agent="good",le="120"}', values: 0+100x30 }
      - { series: 'baton_time_to_first_text_seconds_bucket{agent="good",le="+Inf"}', values: 0+100x30 }
    alert_rule_test:
      - alertname: BatonAgentSlow
        eval_time: 30m
        exp_alerts:
          - exp_labels: { severity: warning, agent: bad }
            exp_annotations: { summary: bad says nothing for over a minute in more than 5% of handoffs. }

  - interval: 1m
    input_series:
      - { series: 'baton_memory_used_bytes{job="bad"}', values: 90x30 }
      - { series: 'baton_memory_capacity_bytes{job="bad"}', values: 100x30 }
      - { series: 'baton_memory_used_bytes{job="burst"}', values: 10x26 95x3 }
      - { series: 'baton_memory_capacity_bytes{job="burst"}', values: 100x30 }
      - { series: 'baton_memory_refusals_total{job="burst"}', values: 0x26 9x3 }
    alert_rule_test:
      - alertname: BatonMemoryShort
        eval_time: 30m
        exp_alerts:
          - exp_labels: { severity: warning, job: bad }
            exp_annotations: { summary: "bad is short of memory, and slows or refuses large work." }

  - interval: 1m
    input_series:
      - { series: 'baton_memory_refusals_total{job="bad"}', values: 0+2x30 }
      - { series: 'baton_memory_refusals_total{job="good"}', values: 0x30 }
    alert_rule_test:
      - alertname: BatonMemoryShort
        eval_time: 30m
        exp_alerts:
          - exp_labels: { severity: warning, job: bad }
            exp_annotations: { summary: "bad is short of memory, and slows or refuses large work." }

  - interval: 1m
    input_series:
      - { series: 'baton_oldest_question_age_seconds{job="baton",agent="bad"}', values: 3000+60x30 }
      - { series: 'baton_oldest_question_age_seconds{job="baton",agent="good"}', values: 0+60x30 }
    alert_rule_test:
      - alertname: BatonQuestionsWaiting
        eval_time: 30m
        exp_alerts:
          - exp_labels: { severity: warning, job: baton, agent: bad }
            exp_annotations: { summary: "A question of bad has waited over an hour for a person." }
