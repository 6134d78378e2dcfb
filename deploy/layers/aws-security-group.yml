# Swaps an EC2 instance's security groups for one that has no ingress on the database port.
# Security groups leave tracked connections open. This layer is therefore verified only once no client is left,
# and it has no verify command: that the group is attached does not show that writes have stopped.
# EC2 refuses this call for an instance that has more than one network interface.
# Credentials come from the instance role or splitguard's environment, and need ec2:ModifyInstanceAttribute.
fence_layers:
  - sql
  - name: security-group
    apply: [aws, ec2, modify-instance-attribute, --instance-id, "{instance}", --groups, "{fenced_group}"]
    undo: [aws, ec2, modify-instance-attribute, --instance-id, "{instance}", --groups, "{groups}"]
    timeout: 20s
    env: { AWS_DEFAULT_REGION: eu-west-1 }
    values:
      fenced_group: sg-0000000000000000f
      # Undo sets exactly these. A node may have its own.
      groups: [sg-0000000000000000a, sg-0000000000000000b]
    nodes:
      shard1/node1: { instance: i-00000000000000001 }
      shard1/node2: { instance: i-00000000000000002 }
