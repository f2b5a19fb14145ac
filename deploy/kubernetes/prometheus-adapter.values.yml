# For the prometheus-adapter Helm chart, which gives the autoscaler its metric.
rules:
  custom:
    - seriesQuery: 'groundglass_queue_depth{namespace!="",pod!=""}'
      resources:
        overrides:
          namespace: {resource: namespace}
          pod: {resource: pod}
      metricsQuery: 'max by (<<.GroupBy>>) (avg_over_time(<<.Series>>{<<.LabelMatchers>>}[2m]))'
