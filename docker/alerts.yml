# Prometheus alert rules for Widerank. They assume a scrape job named widerank.
groups:
  - name: widerank
    rules:
      - alert: WiderankDegraded
        expr: sum(rate(widerank_degraded_responses_total[5m])) > 0
        for: 5m
        labels: {severity: page}
        annotations: {summary: "The live state is not current; see the service's log"}
      - alert: WiderankDown
        expr: up{job="widerank"} == 0 or widerank_model_version == 0
        for: 2m
        labels: {severity: page}
        annotations: {summary: "{{ $labels.instance }} is down, or has no model to serve"}

      - alert: WiderankRefusesRequests
        expr: sum(rate(widerank_requests_total{status="503"}[5m])) / sum(rate(widerank_requests_total[5m])) > 0.01
        for: 5m
        labels: {severity: page}
        annotations: {summary: "More than 1% of requests get a 503; add replicas"}

      - alert: WiderankSlow
        expr: histogram_quantile(0.99, sum by (le) (rate(widerank_request_seconds_bucket[5m]))) > 0.01
        for: 10m
        labels: {severity: warning}
        annotations: {summary: "The p99 of /score is past 10 ms"}

      - alert: WiderankModelRefused
        expr: widerank_model_refused == 1
        for: 1m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} cannot load what the store names; see its log"}

      - alert: WiderankRedisFailing
        expr: rate(widerank_redis_errors_total[2m]) > 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} reads vocabularies from the store, as Redis fails"}

      - alert: WiderankFeatureDrift
        expr: |
          sum by (feature, state) (rate(widerank_feature_values_total{state!="known"}[15m]))
            / on (feature) group_left sum by (feature) (rate(widerank_feature_values_total[15m]))
            - max by (feature, state) (widerank_feature_training_rate) > 0.2
        for: 15m
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.feature }} is {{ $labels.state }} far more often than in training"}

      - alert: WiderankLosesImpressions
        expr: rate(widerank_impressions_lost_total[5m]) > 0
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.instance }} cannot write impressions; check its disk"}
