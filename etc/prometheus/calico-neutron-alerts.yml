# Alert rules for the metrics of 'calico-neutron status --format prometheus', run every minute.
# A cloud's controllers all report the same faults, so each alert fires once for a cloud. If one
# Prometheus watches several clouds, give each cloud's targets a label named "cloud".
groups:
  - name: calico-neutron
    rules:
      - alert: CalicoNeutronCritical
        expr: max by (cloud, check) (calico_neutron_check_status) == 2
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "The check '{{ $labels.check }}' is critical"
          description: &where >-
            {{ $of := printf "{cloud=%q,check=%q}" $labels.cloud $labels.check -}}
            {{ with query (printf "count by (host) (calico_neutron_check_host%s)" $of) -}}
            It fails for{{ range sortByLabel "host" . }} {{ .Labels.host }}{{ end }}.
            {{ end -}}
            For the cause and its cure, run 'calico-neutron status --problems' on
            {{- range query (printf "calico_neutron_check_status%s > 0" $of) | sortByLabel "instance" }}
            {{ .Labels.instance }}{{ end }}.
      - alert: CalicoNeutronWarning
        expr: max by (cloud, check) (calico_neutron_check_status) == 1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "The check '{{ $labels.check }}' has a warning"
          description: *where
      - alert: CalicoNeutronNotChecked
        # A controller whose metrics have vanished is remembered for a day.
        expr: >-
          max by (cloud) (time() - max_over_time(calico_neutron_status_timestamp_seconds[1d])) > 300
          or absent_over_time(calico_neutron_status_timestamp_seconds[1d])
        for: 2m
        labels:
          severity: warning
        annotations:
          summary: "'calico-neutron status' has not run for five minutes"
          description: >-
            {{ $ran := printf "calico_neutron_status_timestamp_seconds{cloud=%q}" $labels.cloud -}}
            Check calico-neutron-status.timer
            {{- range query (printf "time() - max_over_time(%s[1d]) > 300" $ran) | sortByLabel "instance" }}
            on {{ .Labels.instance }}{{ end }}.
