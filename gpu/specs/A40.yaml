version: 1
name: A40
source: technical.city/en/video/Tesla-T4-vs-A40-PCIe and gpu.spicedreamphone.com/en/gpu/nvidia/a40-pcie; memory as in public CUDA logs, and tensor rates as in a public hardware table
compute_capability: 8.6
sms: 84
clock_mhz: 1740
power_watts: 300
memory_mib: 45403
memory_gb_per_s: 696
l2_mib: 6
host_gb_per_s: 32
tflops:
  fp64: 0.58
  fp32: 37.4
  tf32: 74.8
  fp16: 149.7
  bf16: 149.7
link:
  kind: pcie
  gb_per_s: 32
  network_gbps: 100
