# Cuts the host's power through its BMC. Everything else on that host goes down with it.
# -E has ipmitool read the password from IPMI_PASSWORD, which keeps it out of the process list.
fence_layers:
  - sql
  - name: ipmi
    apply: [ipmitool, -I, lanplus, -H, "{bmc}", -U, fence, -E, chassis, power, "off"]
    verify: [ipmitool, -I, lanplus, -H, "{bmc}", -U, fence, -E, chassis, power, status]
    verify_output: Chassis Power is off
    undo: [ipmitool, -I, lanplus, -H, "{bmc}", -U, fence, -E, chassis, power, "on"]
    verify_timeout: 20s
    env_files: { IPMI_PASSWORD: ipmi.pw }
    nodes:
      shard1/node1: { bmc: 203.0.113.11 }
      shard1/node2: { bmc: 203.0.113.12 }
