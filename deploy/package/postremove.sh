#!/bin/sh
# Only dpkg's purge deletes the secrets and the state.
# The user stays, since other files may belong to its group.
set -eu
root=${DPKG_ROOT:-}

if [ "$1" = purge ]; then
    rm -rf "$root/etc/doorbell/doorbell.toml" "$root/var/lib/doorbell"
    [ ! -d "$root/etc/doorbell" ] || rmdir --ignore-fail-on-non-empty "$root/etc/doorbell"
fi

if [ -d "$root/run/systemd/system" ]; then
    systemctl daemon-reload
fi
