version: 1
name: RTX-PRO-6000-WS
aliases: [RTX PRO 6000 Blackwell Workstation Edition]
source: the Server Edition's chip with the workstation card's bandwidth; the boost clock is unchecked, and the rates follow from it. The Max-Q card has 300 W
compute_capability: 12.0
sms: 188
clock_mhz: 2617
power_watts: 600
memory_mib: 97250
memory_gb_per_s: 1792
l2_mib: 128
host_gb_per_s: 64
tflops:
  fp64: 1.97
  fp32: 126.0
  tf32: 252
  fp16: 504
  bf16: 504
  fp8: 1008
link:
  kind: pcie
  gb_per_s: 64
  network_gbps: 400
