#!/bin/sh
# Only dpkg's purge deletes the secrets. The user stays, since other files may belong to its group.
set -eu
root=${DPKG_ROOT:-}

if [ "$1" = purge ] && [ -d "$root/etc/doorbell" ]; then
    rm -f "$root/etc/doorbell/doorbell.toml"
    rmdir --ignore-fail-on-non-empty "$root/etc/doorbell"
fi

if [ -d "$root/run/systemd/system" ]; then
    systemctl daemon-reload
fi
