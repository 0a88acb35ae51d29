version: 1
name: V100-PCIE-32GB
aliases: [V100, V100-PCIE]
source: hmc-tech.com/gpu/nvidia_v100-vs-nvidia_t40, with bandwidth from sitar-lab/NeuSight's device_configs; memory is within 0.1% of a public CUDA log
compute_capability: 7.0
sms: 80
clock_mhz: 1380
power_watts: 250
memory_mib: 32494
memory_gb_per_s: 900
l2_mib: 6
host_gb_per_s: 16
tflops:
  fp64: 7
  fp32: 14.1
  fp16: 112
link:
  kind: pcie
  gb_per_s: 16
  network_gbps: 100
