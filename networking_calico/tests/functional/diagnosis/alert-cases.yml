# For 'promtool test rules'. Its clock starts at 0, so a fresh timestamp rises by 60 a minute.
rule_files:
  - ../../../../etc/prometheus/calico-neutron-alerts.yml
evaluation_interval: 1m
tests:
  - name: a stale controller and a vanished one are named beside a fresh one
    interval: 1m
    input_series:
      - series: calico_neutron_status_timestamp_seconds{instance="fresh"}
        values: 0+60x20
      - series: calico_neutron_status_timestamp_seconds{instance="stale"}
        values: 0+0x20
      - series: calico_neutron_status_timestamp_seconds{instance="gone"}
        values: 0 60 stale
      - series: calico_neutron_status_timestamp_seconds{instance="far", cloud="east"}
        values: 0+0x20
    alert_rule_test:
      - alertname: CalicoNeutronNotChecked
        eval_time: 5m
      - alertname: CalicoNeutronNotChecked
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: &not_run "'calico-neutron status' has not run for five minutes"
              description: Check calico-neutron-status.timer on gone on stale.
          - exp_labels: {severity: warning, cloud: east}
            exp_annotations:
              summary: *not_run
              description: Check calico-neutron-status.timer on far.

  - name: no cloud has ever reported
    interval: 1m
    alert_rule_test:
      - alertname: CalicoNeutronNotChecked
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: *not_run, description: Check calico-neutron-status.timer.}

  - name: a check that stays bad fires once for three controllers, and a passing fault does not
    interval: 1m
    input_series:
      - {series: 'calico_neutron_check_status{check="etcd", instance="c1"}', values: 2+0x15}
      - {series: 'calico_neutron_check_status{check="etcd", instance="c2"}', values: 2+0x15}
      - {series: 'calico_neutron_check_status{check="etcd", instance="c3"}', values: 1+0x15}
      - {series: 'calico_neutron_check_status{check="ports", instance="c1"}', values: 1+0x15}
      - {series: 'calico_neutron_check_status{check="ports", instance="c2"}', values: 0+0x15}
      - {series: 'calico_neutron_check_host{check="ports", host="h7", instance="c1"}', values: 1+0x15}
      - {series: 'calico_neutron_check_status{check="settings"}', values: 0 0 2 0+0x12}
    alert_rule_test:
      - alertname: CalicoNeutronCritical
        eval_time: 2m
        exp_alerts:
          - exp_labels: {severity: critical, check: etcd}
            exp_annotations:
              summary: The check 'etcd' is critical
              description: >-
                For the cause and its cure, run 'calico-neutron status --problems' on c1 c2 c3.
      - alertname: CalicoNeutronWarning
        eval_time: 9m
      - alertname: CalicoNeutronWarning
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, check: ports}
            exp_annotations:
              summary: The check 'ports' has a warning
              description: >-
                It fails for h7. For the cause and its cure, run 'calico-neutron status --problems'
                on c1.
