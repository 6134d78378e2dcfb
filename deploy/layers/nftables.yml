# Closes the database port with nftables, over ssh.
# On each database host, install splitguard-nft in /usr/local/sbin, and allow it in sudoers:
#   fence ALL=(root) NOPASSWD: /usr/local/sbin/splitguard-nft
# Put the key and the hosts' public keys in the ssh config of splitguard's user.
# Add the port of a pooler that runs on the database host, as in "{port},6432", or MySQL's X port, 33060.
fence_layers:
  - sql
  - name: nftables
    apply: [ssh, -oBatchMode=yes, -oConnectTimeout=5, "fence@{host}", sudo, -n, /usr/local/sbin/splitguard-nft, apply, "{port}"]
    verify: [ssh, -oBatchMode=yes, -oConnectTimeout=5, "fence@{host}", sudo, -n, /usr/local/sbin/splitguard-nft, verify, "{port}"]
    undo: [ssh, -oBatchMode=yes, -oConnectTimeout=5, "fence@{host}", sudo, -n, /usr/local/sbin/splitguard-nft, undo, "{port}"]
