version: 1
name: T4
source: sysrqmts.com/gpus/compare/nvidia-a100-sxm4-40-gb-vs-nvidia-tesla-t4; memory is the least in public CUDA logs
compute_capability: 7.5
sms: 40
clock_mhz: 1590
power_watts: 70
memory_mib: 14930
memory_gb_per_s: 320
l2_mib: 4
host_gb_per_s: 16
tflops:
  fp64: 0.25
  fp32: 8.1
  fp16: 65
link:
  kind: pcie
  gb_per_s: 16
  network_gbps: 100
