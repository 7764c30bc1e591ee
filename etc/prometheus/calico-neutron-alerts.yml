# Alert rules for the metrics of 'calico-neutron status --format prometheus', run every minute.
groups:
  - name: calico-neutron
    rules:
      - alert: CalicoNeutronCritical
        expr: calico_neutron_check_status == 2
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "The check '{{ $labels.check }}' is critical"
          description: Run 'calico-neutron status' for the cause and its cure.
      - alert: CalicoNeutronWarning
        expr: calico_neutron_check_status == 1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "The check '{{ $labels.check }}' has a warning"
          description: Run 'calico-neutron status' for the cause and its cure.
      - alert: CalicoNeutronNotChecked
        # One alert for each cloud. One whose metrics have vanished is remembered for a day.
        expr: >-
          time() - max_over_time(calico_neutron_status_timestamp_seconds[1d]) > 300
          or absent_over_time(calico_neutron_status_timestamp_seconds[1d])
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: "'calico-neutron status' has not run for five minutes"
