# For 'promtool test rules'. Its clock starts at 0, so a fresh timestamp rises by 60 a minute.
rule_files:
  - ../../../../etc/prometheus/calico-neutron-alerts.yml
evaluation_interval: 1m
tests:
  - name: a stale cloud and a vanished one are named beside a fresh one
    interval: 1m
    input_series:
      - series: calico_neutron_status_timestamp_seconds{instance="fresh"}
        values: 0+60x20
      - series: calico_neutron_status_timestamp_seconds{instance="stale"}
        values: 0+0x20
      - series: calico_neutron_status_timestamp_seconds{instance="gone"}
        values: 0 60 stale
    alert_rule_test:
      - alertname: CalicoNeutronNotChecked
        eval_time: 5m
      - alertname: CalicoNeutronNotChecked
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, instance: stale}
            exp_annotations: &not_run
              summary: "'calico-neutron status' has not run for five minutes"
          - exp_labels: {severity: warning, instance: gone}
            exp_annotations: *not_run

  - name: no cloud has ever reported
    interval: 1m
    alert_rule_test:
      - alertname: CalicoNeutronNotChecked
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: *not_run

  - name: a check that stays bad fires, and one that is bad for a minute does not
    interval: 1m
    input_series:
      - series: calico_neutron_check_status{check="etcd"}
        values: 2+0x15
      - series: calico_neutron_check_status{check="ports"}
        values: 1+0x15
      - series: calico_neutron_check_status{check="settings"}
        values: 0 0 2 0+0x12
    alert_rule_test:
      - alertname: CalicoNeutronCritical
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, check: etcd}
            exp_annotations:
              summary: The check 'etcd' is critical
              description: &run_it Run 'calico-neutron status' for the cause and its cure.
      - alertname: CalicoNeutronWarning
        eval_time: 9m
      - alertname: CalicoNeutronWarning
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, check: ports}
            exp_annotations:
              summary: The check 'ports' has a warning
              description: *run_it
