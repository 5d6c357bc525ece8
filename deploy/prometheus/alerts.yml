# The first rule expects the scrape job to be called gpuwitness.
groups:
  - name: gpuwitness
    rules:
      - alert: GpuwitnessDown
        expr: up{job="gpuwitness"} == 0 or gpuwitness_up == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "GPU use on {{ $labels.instance }} is unknown: there are no current figures."

      # A GPU with MIG has neither a trace nor samples.
      - alert: GpuwitnessEvidenceMissing
        expr: |
          gpuwitness_gpu_covered == 0 and on (instance) gpuwitness_up == 1
          unless on (instance, gpu) gpuwitness_gpu_info{mig="true"}
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.gpu }} has no {{ $labels.kind }}. Run gpuwitness doctor on {{ $labels.instance }}."

      - alert: GpuwitnessSourceFailing
        expr: increase(gpuwitness_source_failures_total[15m]) > 2
        labels: {severity: warning}
        annotations:
          summary: "The {{ $labels.source }} source on {{ $labels.instance }} keeps failing. See dmesg."

      - alert: GpuwitnessGaps
        expr: rate(gpuwitness_gpu_gap_seconds_total{code!="census_late"}[10m]) > 0.01
        labels: {severity: warning}
        annotations:
          summary: "Over 1% of the time on {{ $labels.gpu }} is in doubt: {{ $labels.code }}."

      - alert: GpuwitnessHistoryStopped
        expr: gpuwitness_history_up == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} is not writing its history. Is the disk full?"

      - alert: GpuwitnessTooManyWorkloads
        expr: increase(gpuwitness_overflows_total[15m]) > 0
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.instance }} has more workloads than --max-workloads."

      # By the upper bound, and only where the trace saw all of it: what we could not see is not idle.
      - alert: GpuHeldButIdle
        expr: |
          gpuwitness_workload_memory_bytes > 2^30
          and rate(gpuwitness_workload_busy_high_seconds_total[10m]) < 0.02
          and on (instance, gpu) rate(gpuwitness_gpu_evidence_seconds_total{evidence="traced"}[10m]) > 0.99
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.user }} has held memory on {{ $labels.gpu }} for an hour and hardly computed."
