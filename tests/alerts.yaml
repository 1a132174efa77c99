# Cases for `promtool test rules`. One with no exp_alerts expects silence.
rule_files: [../config/alerts.yaml]
tests:
  - name: down once no process is left
    interval: 1m
    input_series:
      - {series: 'towline_build_info{instance="a"}', values: 1x2 stale}
      - {series: 'towline_build_info{instance="b"}', values: 1x10 stale}
    alert_rule_test:
      - {alertname: TowlineDown, eval_time: 12m}
      - alertname: TowlineDown
        eval_time: 17m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: "No towline process is being scraped."}

  - name: a standby or a takeover is no lack of a leader
    interval: 1m
    input_series:
      - {series: 'towline_leader{repoconfig="prod", instance="a"}', values: 1x5 0x30}
      - {series: 'towline_leader{repoconfig="prod", instance="b"}', values: 0x6 1x10 0x20}
    alert_rule_test:
      - {alertname: TowlineNoLeader, eval_time: 15m}
      - alertname: TowlineNoLeader
        eval_time: 25m
        exp_alerts:
          - exp_labels: {repoconfig: prod, severity: critical}
            exp_annotations: {summary: "No process acts on RepoConfig prod."}

  - name: a long interval is not stale
    interval: 1m
    input_series:
      - {series: 'towline_last_successful_fetch_timestamp_seconds{repoconfig="prod", instance="a"}', values: 60x30}
      - {series: 'towline_fetch_interval_seconds{repoconfig="prod", instance="a"}', values: 30x30}
      - {series: 'towline_last_successful_fetch_timestamp_seconds{repoconfig="slow", instance="a"}', values: 60x30}
      - {series: 'towline_fetch_interval_seconds{repoconfig="slow", instance="a"}', values: 3600x30}
    alert_rule_test:
      - {alertname: TowlineFetchStale, eval_time: 14m}
      - alertname: TowlineFetchStale
        eval_time: 20m
        exp_alerts:
          - exp_labels: {repoconfig: prod, severity: warning}
            exp_annotations: {summary: "RepoConfig prod gets no new commits."}

  - name: failures outlast a takeover, and are not also told as unreadiness
    interval: 1m
    input_series:
      - {series: 'towline_documents{repoconfig="prod", instance="a", state="failed"}', values: 2x9 stale}
      - {series: 'towline_documents{repoconfig="prod", instance="b", state="failed"}', values: _x10 2x40}
      - {series: 'towline_ready{repoconfig="prod", instance="a"}', values: 0x50}
    alert_rule_test:
      - {alertname: TowlineDocumentsFailing, eval_time: 14m}
      - alertname: TowlineDocumentsFailing
        eval_time: 16m
        exp_alerts:
          - exp_labels: {repoconfig: prod, severity: warning}
            exp_annotations: {summary: "Failing documents in RepoConfig prod: 2. Run `towline status`."}
      - {alertname: TowlineNotReady, eval_time: 40m}

  - name: a rollout gets half an hour, and a pause a day
    interval: 1m
    input_series:
      - {series: 'towline_ready{repoconfig="prod", instance="a"}', values: 0x40}
      - {series: 'towline_documents{repoconfig="prod", instance="a", state="failed"}', values: 0x40}
      - {series: 'towline_ready{repoconfig="idle", instance="a"}', values: 0x1500}
      - {series: 'towline_documents{repoconfig="idle", instance="a", state="paused"}', values: 1x1500}
    alert_rule_test:
      - {alertname: TowlineNotReady, eval_time: 29m}
      - alertname: TowlineNotReady
        eval_time: 31m
        exp_alerts:
          - exp_labels: {repoconfig: prod, severity: warning}
            exp_annotations: {summary: "RepoConfig prod is not becoming Ready. Run `towline status`."}
      - {alertname: TowlineLongPause, eval_time: 23h}
      - alertname: TowlineLongPause
        eval_time: 24h1m
        exp_alerts:
          - exp_labels: {repoconfig: idle, severity: info}
            exp_annotations: {summary: "RepoConfig idle has had paused documents for a day."}

  - name: held until approved
    interval: 1m
    input_series:
      - {series: 'towline_held_deletions{repoconfig="prod", instance="a"}', values: 3x10 0x10}
    alert_rule_test:
      - alertname: TowlineDeletionsHeld
        eval_time: 6m
        exp_alerts:
          - exp_labels: {repoconfig: prod, severity: warning}
            exp_annotations: {summary: "Deletions held in RepoConfig prod: 3. Run `towline status`."}
      - {alertname: TowlineDeletionsHeld, eval_time: 12m}

  - name: one burst of edits is no fight
    interval: 1m
    input_series:
      - {series: 'towline_drift_repairs_total{repoconfig="prod", instance="a"}', values: 0+1x40}
      - {series: 'towline_drift_repairs_total{repoconfig="once", instance="a"}', values: 0 500x40}
    alert_rule_test:
      - {alertname: TowlineDriftRecurring, eval_time: 5m}
      - alertname: TowlineDriftRecurring
        eval_time: 35m
        exp_alerts:
          - exp_labels: {repoconfig: prod, severity: warning}
            exp_annotations: {summary: "Something keeps changing the objects of RepoConfig prod."}

  - name: one process with a bad config is enough
    interval: 1m
    input_series:
      - {series: 'towline_config_last_reload_successful{instance="a"}', values: 1x20}
      - {series: 'towline_config_last_reload_successful{instance="b"}', values: 1x5 0x15}
    alert_rule_test:
      - {alertname: TowlineConfigRejected, eval_time: 8m}
      - alertname: TowlineConfigRejected
        eval_time: 12m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: "towline's config no longer loads, and a restart would fail."}

  - name: low until the window ends
    interval: 1m
    input_series:
      - {series: 'towline_github_rate_limit_remaining{host="github.com", owner="acme", resource="core"}', values: 4000x4 9x9 stale}
    alert_rule_test:
      - {alertname: TowlineGitHubQuotaLow, eval_time: 4m}
      - alertname: TowlineGitHubQuotaLow
        eval_time: 9m
        exp_alerts:
          - exp_labels: {host: github.com, owner: acme, resource: core, severity: warning}
            exp_annotations: {summary: "GitHub quota left for acme: 9."}
      - {alertname: TowlineGitHubQuotaLow, eval_time: 16m}

  - name: a soak is no fault, and a halt is reported at once
    interval: 1m
    input_series:
      - {series: 'towline_ready{repoconfig="prod"}', values: 0x50}
      - {series: 'towline_rollout{repoconfig="prod", record="web", stage="a", state="Soaking"}', values: 1x40 stale}
      - {series: 'towline_rollout{repoconfig="prod", record="web", stage="b", state="Halted", command="towline retry web"}', values: _x41 1x9}
    alert_rule_test:
      - {alertname: TowlineNotReady, eval_time: 39m}
      - {alertname: TowlineRolloutStopped, eval_time: 39m}
      - alertname: TowlineRolloutStopped
        eval_time: 43m
        exp_alerts:
          - exp_labels: {repoconfig: prod, record: web, state: Halted, command: towline retry web, severity: warning}
            exp_annotations: {summary: "web is Halted. Commit a fix, or run `towline retry web`."}
