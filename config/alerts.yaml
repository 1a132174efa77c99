# Prometheus alert rules for towline. docs/monitoring.md says what to do about each.
# Aggregating by job and RepoConfig keeps an alert alive through a change of leader.
groups:
  - name: towline
    rules:
      - alert: TowlineDown
        expr: absent(towline_build_info)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No towline process is being scraped.
      - alert: TowlineNoLeader
        expr: max by (job, repoconfig) (towline_leader) == 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No process acts on RepoConfig {{ $labels.repoconfig }}.
      - alert: TowlineFetchStale
        expr: |
          max by (job, repoconfig) (
            time() - towline_last_successful_fetch_timestamp_seconds - towline_fetch_interval_seconds
          ) > 600
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: RepoConfig {{ $labels.repoconfig }} gets no new commits.
      - alert: TowlineDocumentsFailing
        expr: sum by (job, repoconfig) (towline_documents{state="failed"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Failing documents in RepoConfig {{ $labels.repoconfig }}: {{ $value }}. Run `towline status`."
      - alert: TowlineRolloutStopped
        expr: max by (job, repoconfig, record, state, command) (towline_rollout{state=~"Halted|RolledBack"}) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.record }} is {{ $labels.state }}. Commit a fix, or run `{{ $labels.command }}`."
      - alert: TowlineNotReady
        expr: |
          min by (job, repoconfig) (towline_ready) == 0
          unless sum by (job, repoconfig) (towline_documents{state=~"failed|paused"}) > 0
          unless sum by (job, repoconfig) (towline_rollout{state="Soaking"}) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: RepoConfig {{ $labels.repoconfig }} is not becoming Ready. Run `towline status`.
      - alert: TowlineDeletionsHeld
        expr: max by (job, repoconfig) (towline_held_deletions) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Deletions held in RepoConfig {{ $labels.repoconfig }}: {{ $value }}. Run `towline status`."
      - alert: TowlineDriftRecurring
        expr: sum by (job, repoconfig) (increase(towline_drift_repairs_total[10m])) > 0
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Something keeps changing the objects of RepoConfig {{ $labels.repoconfig }}.
      - alert: TowlineLongPause
        expr: sum by (job, repoconfig) (towline_documents{state="paused"}) > 0
        for: 1d
        labels: {severity: info}
        annotations:
          summary: RepoConfig {{ $labels.repoconfig }} has had paused documents for a day.
      - alert: TowlineConfigRejected
        expr: min by (job) (towline_config_last_reload_successful) == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: towline's config no longer loads, and a restart would fail.
      - alert: TowlineGitHubQuotaLow
        expr: min by (host, owner, resource) (towline_github_rate_limit_remaining) < 250
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "GitHub quota left for {{ $labels.owner }}: {{ $value }}."
