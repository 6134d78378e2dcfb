# Cuts the host's power through its BMC. Everything else on that host goes down with it.
# -E has ipmitool read the password from IPMI_PASSWORD, which keeps it out of the process list.
# With some BMCs, each call first spends 10 s asking for cipher suites. Name yours to skip that, as in -C, "17".
# ipmitool asks for the ADMINISTRATOR level. For an operator's account, add -L, OPERATOR.
fence_layers:
  - sql
  - name: ipmi
    apply: [ipmitool, -I, lanplus, -H, "{bmc}", -U, fence, -E, chassis, power, "off"]
    verify: [ipmitool, -I, lanplus, -H, "{bmc}", -U, fence, -E, chassis, power, status]
    verify_output: Chassis Power is off
    undo: [ipmitool, -I, lanplus, -H, "{bmc}", -U, fence, -E, chassis, power, "on"]
    # Some BMCs refuse to power off a host that is off.
    harmless_error: Command not supported in present state
    timeout: 30s
    verify_timeout: 20s
    env_files: { IPMI_PASSWORD: ipmi.pw }
    nodes:
      shard1/node1: { bmc: 203.0.113.11 }
      shard1/node2: { bmc: 203.0.113.12 }
