version: 1
name: GH200
aliases: [GH200-96GB, GH200-480GB, GH200-120GB]
source: the 96 GB part in a node of four, with the H100-SXM-80GB's rates and the GPU's share of the module's power; memory as in a public log; bandwidth, L2 and the link to Grace are unchecked
compute_capability: 9.0
sms: 132
clock_mhz: 1980
power_watts: 700
memory_mib: 96768
memory_gb_per_s: 4022
l2_mib: 60
host_gb_per_s: 450
tflops:
  fp64: 33.5
  fp32: 66.9
  tf32: 494.7
  fp16: 989.4
  bf16: 989.4
  fp8: 1978.9
link:
  kind: nvlink
  gb_per_s: 450
  network_gbps: 800
  domain_gpus: 4
