version: 1
name: L4
source: hmc-tech.com/gpu/nvidia-l4-vs-nvidia-l40 and grokipedia.com/page/NVIDIA_L4_vs_L40S; 58 SMs follow from 30.3 TFLOP/s, though some pages give 60; memory is within 0.4% of public CUDA logs
compute_capability: 8.9
sms: 58
clock_mhz: 2040
power_watts: 72
memory_mib: 22478
memory_gb_per_s: 300
l2_mib: 48
host_gb_per_s: 32
tflops:
  fp64: 0.47
  fp32: 30.3
  tf32: 60
  fp16: 121
  bf16: 121
  fp8: 242
link:
  kind: pcie
  gb_per_s: 32
  network_gbps: 100
