version: 1
name: RTX-5090
aliases: [5090, GeForce RTX 5090]
source: SMs, L2 and memory as in public CUDA logs; the bandwidth of 512 bits at 28 Gbps, as on the workstation RTX PRO 6000; tensor rates with fp32 accumulation, as PyTorch uses it, which are half of those advertised; the clock and rates are an estimate of what the card holds under load, over its rated 2,407 MHz
compute_capability: 12.0
sms: 170
clock_mhz: 2820
power_watts: 575
memory_mib: 32199
memory_gb_per_s: 1792
l2_mib: 96
host_gb_per_s: 64
tflops:
  fp64: 1.92
  fp32: 122.8
  tf32: 122.8
  fp16: 245.4
  bf16: 245.4
  fp8: 490.9
link:
  kind: pcie
  gb_per_s: 64
  network_gbps: 10
