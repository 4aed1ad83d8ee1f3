#!/bin/sh
# After an install or an upgrade, by dpkg or rpm.
set -eu
root=${DPKG_ROOT:-}
config=/etc/doorbell/doorbell.toml

systemd-sysusers ${root:+"--root=$root"} doorbell.conf

if [ ! -e "$root$config" ]; then
    mkdir -p "$root/etc/doorbell"
    "$root/usr/bin/doorbell" init --config "$root$config" >/dev/null
    # The service may read its secrets, and not change them. Unlike chgrp, this finds the group under $root.
    printf 'z %s root doorbell\n' "/etc/doorbell 0750" "$config 0640" |
        systemd-tmpfiles ${root:+"--root=$root"} --create -
    echo "Wrote $config, with fresh secrets. Next: systemctl enable --now doorbell"
fi

if [ -d "$root/run/systemd/system" ]; then
    systemctl daemon-reload
    if systemctl is-active --quiet doorbell.service; then
        # systemd before 252 knows only this spelling of --kill-whom, and later ones accept it.
        systemctl kill --kill-who=main --signal=USR2 doorbell.service
        echo "Doorbell is handing its connections to the new binary. See: journalctl -u doorbell"
        # The new process inherits the old one's sandbox, and systemd adds the folder only at a start.
        if [ ! -d "$root/var/lib/doorbell" ]; then
            echo "It has no state folder for revocations until you run: systemctl restart doorbell"
        fi
    fi
fi
