version: 1
name: RTX-4090
aliases: [4090, GeForce RTX 4090]
source: cputronic.com/gpu/compare/nvidia-geforce-rtx-4090-vs-nvidia-rtx-pro-6000-blackwell-max-q; tensor rates with fp32 accumulation, as PyTorch uses it, which are half of those advertised; public CUDA logs give L2, and 24,081 to 24,564 MiB; the clock and rates are an estimate of what the card holds under load, over its rated 2,520 MHz
compute_capability: 8.9
sms: 128
clock_mhz: 2730
power_watts: 450
memory_mib: 24210
memory_gb_per_s: 1008
ecc_off: true
l2_mib: 72
host_gb_per_s: 32
tflops:
  fp64: 1.4
  fp32: 89.5
  tf32: 89.5
  fp16: 179.0
  bf16: 179.0
  fp8: 357.8
link:
  kind: pcie
  gb_per_s: 32
  network_gbps: 10
