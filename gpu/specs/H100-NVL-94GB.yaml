version: 1
name: H100-NVL-94GB
aliases: [H100-NVL]
source: gpu.blog/gpus/nvidia-h100-nvl for SMs and power, grokipedia.com/page/210100120 for bandwidth; rates as public pages quote NVIDIA's, and memory within 0.1% of a public CUDA log; the clock and L2 are unchecked
compute_capability: 9.0
sms: 132
clock_mhz: 1785
power_watts: 400
memory_mib: 95330
memory_gb_per_s: 3938
l2_mib: 60
host_gb_per_s: 64
tflops:
  fp64: 30.2
  fp32: 60.3
  tf32: 417.5
  fp16: 835.5
  bf16: 835.5
  fp8: 1671
link:
  kind: pcie
  gb_per_s: 64
  network_gbps: 400
