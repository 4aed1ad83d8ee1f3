#!/bin/sh
# This runs in an upgrade too, which must leave the service running.
# For a removal, dpkg passes "remove", and rpm the number of versions that will be left.
set -eu

case $1 in
remove | 0)
    if [ -d "${DPKG_ROOT:-}/run/systemd/system" ]; then
        systemctl disable --now doorbell.service
    fi
    ;;
esac
