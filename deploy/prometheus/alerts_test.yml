# promtool test rules alerts_test.yml. The series are synthetic.
rule_files: [alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="gpuwitness", instance="a"}', values: 1x10}
      - {series: 'gpuwitness_up{instance="a"}', values: 0x10}
      - {series: 'gpuwitness_up{instance="b"}', values: 1x10}
      - {series: 'up{job="gpuwitness", instance="a2"}', values: 0x10}
      - {series: 'gpuwitness_gpu_covered{instance="a", gpu="g", kind="trace"}', values: 0x10}
    alert_rule_test:
      - {eval_time: 1m, alertname: GpuwitnessDown}
      - {eval_time: 9m, alertname: GpuwitnessEvidenceMissing}
      - eval_time: 3m
        alertname: GpuwitnessDown
        exp_alerts:
          - exp_labels: {severity: critical, instance: a}
            exp_annotations: {summary: "GPU use on a is unknown: there are no current figures."}
          - exp_labels: {severity: critical, instance: a2, job: gpuwitness}
            exp_annotations: {summary: "GPU use on a2 is unknown: there are no current figures."}

  - interval: 1m
    input_series:
      - {series: 'gpuwitness_up{instance="a"}', values: 1x15}
      - {series: 'gpuwitness_up{instance="b"}', values: 1x15}
      - {series: 'gpuwitness_gpu_covered{instance="a", gpu="g", kind="trace"}', values: 0x15}
      - {series: 'gpuwitness_gpu_covered{instance="b", gpu="h", kind="trace"}', values: 1x15}
      - {series: 'gpuwitness_gpu_covered{instance="b", gpu="m", kind="trace"}', values: 0x15}
      - {series: 'gpuwitness_gpu_info{instance="b", gpu="m", mig="true"}', values: 1x15}
      - {series: 'gpuwitness_source_failures_total{instance="a", source="nvml"}', values: 0+1x15}
      - {series: 'gpuwitness_source_failures_total{instance="b", source="nvml"}', values: 0 1x14}
      - {series: 'gpuwitness_gpu_gap_seconds_total{instance="a", gpu="g", code="lost_records"}', values: 0+2x15}
      - {series: 'gpuwitness_gpu_gap_seconds_total{instance="b", gpu="h", code="lost_records"}', values: 0+0.1x15}
      - {series: 'gpuwitness_history_up{instance="a"}', values: 0x15}
      - {series: 'gpuwitness_history_up{instance="b"}', values: 1x15}
      - {series: 'gpuwitness_overflows_total{instance="a"}', values: 0+5x15}
      - {series: 'gpuwitness_overflows_total{instance="b"}', values: 7x15}
    alert_rule_test:
      - eval_time: 15m
        alertname: GpuwitnessEvidenceMissing
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, gpu: g, kind: trace}
            exp_annotations: {summary: "g has no trace. Run gpuwitness doctor on a."}
      - eval_time: 15m
        alertname: GpuwitnessSourceFailing
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, source: nvml}
            exp_annotations: {summary: "The nvml source on a keeps failing. See dmesg."}
      - eval_time: 15m
        alertname: GpuwitnessGaps
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, gpu: g, code: lost_records}
            exp_annotations: {summary: "Over 1% of the time on g is in doubt: lost_records."}
      - eval_time: 15m
        alertname: GpuwitnessHistoryStopped
        exp_alerts:
          - exp_labels: {severity: warning, instance: a}
            exp_annotations: {summary: "a is not writing its history. Is the disk full?"}
      - eval_time: 15m
        alertname: GpuwitnessTooManyWorkloads
        exp_alerts:
          - exp_labels: {severity: info, instance: a}
            exp_annotations: {summary: "a has more workloads than --max-workloads."}

  # Ada idles, Bo works, and Cy's GPU has no trace.
  - interval: 1m
    input_series:
      - {series: 'gpuwitness_workload_memory_bytes{instance="a", gpu="g", user="ada"}', values: 4e9x90}
      - {series: 'gpuwitness_workload_memory_bytes{instance="a", gpu="g", user="bo"}', values: 4e9x90}
      - {series: 'gpuwitness_workload_memory_bytes{instance="b", gpu="h", user="cy"}', values: 4e9x90}
      - {series: 'gpuwitness_workload_busy_high_seconds_total{instance="a", gpu="g", user="ada"}', values: 5x90}
      - {series: 'gpuwitness_workload_busy_high_seconds_total{instance="a", gpu="g", user="bo"}', values: 0+30x90}
      - {series: 'gpuwitness_workload_busy_high_seconds_total{instance="b", gpu="h", user="cy"}', values: 5x90}
      - {series: 'gpuwitness_gpu_evidence_seconds_total{instance="a", gpu="g", evidence="traced"}', values: 0+60x90}
      - {series: 'gpuwitness_gpu_evidence_seconds_total{instance="b", gpu="h", evidence="traced"}', values: 0x90}
    alert_rule_test:
      - {eval_time: 50m, alertname: GpuHeldButIdle}
      - eval_time: 90m
        alertname: GpuHeldButIdle
        exp_alerts:
          - exp_labels: {severity: info, instance: a, gpu: g, user: ada}
            exp_annotations: {summary: "ada has held memory on g for an hour and hardly computed."}
