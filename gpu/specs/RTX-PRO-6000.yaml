version: 1
name: RTX-PRO-6000
aliases: [RTX PRO 6000 Blackwell, RTX PRO 6000 Blackwell Server Edition, rtx_pro_6000_server]
source: the Server Edition, with rates and power from ai-dynamo/aiconfigurator's system files, and bandwidth as public pages quote NVIDIA's datasheet; SMs, L2 and memory as in public CUDA logs; the clock follows from the rates. RTX-PRO-6000-WS is the workstation card
compute_capability: 12.0
sms: 188
clock_mhz: 2430
power_watts: 600
memory_mib: 97250
memory_gb_per_s: 1597
l2_mib: 128
host_gb_per_s: 64
tflops:
  fp64: 1.83
  fp32: 117.0
  tf32: 234
  fp16: 468
  bf16: 468
  fp8: 936
link:
  kind: pcie
  gb_per_s: 64
  network_gbps: 400
