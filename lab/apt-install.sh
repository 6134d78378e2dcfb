#!/bin/sh
# Installs Debian packages, as root, without starting their services now or at the next boot.
set -eu
policy=/usr/sbin/policy-rc.d
saved=$policy.before-splitguard-lab

boot_links() {
  find /etc/systemd/system -path '*.wants/*' 2>/dev/null |
    grep -E 'wants/(postgresql|patroni|etcd|prometheus|haproxy|pgbouncer|mariadb|nftables)' || true
}

finish() {
  rm -f "$policy"
  if [ -e "$saved" ] || [ -L "$saved" ]; then mv "$saved" "$policy"; fi
  boot_links | grep -vxF "$links_before" | xargs --no-run-if-empty rm -f
}

links_before=$(boot_links)
if [ -e "$policy" ] || [ -L "$policy" ]; then mv "$policy" "$saved"; fi
trap finish EXIT
trap 'exit 130' INT TERM HUP
printf '#!/bin/sh\nexit 101\n' >"$policy"
chmod 755 "$policy"

DEBIAN_FRONTEND=noninteractive NEEDRESTART_SUSPEND=1 \
  apt-get install --yes --quiet --no-install-recommends --no-remove -o DPkg::Lock::Timeout=600 "$@"
