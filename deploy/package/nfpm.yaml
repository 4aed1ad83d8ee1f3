# Read by scripts/package, which sets the variables and fills the folder $STAGE.
name: doorbell
version: ${VERSION}
arch: ${ARCH}
section: net
maintainer: ${MAINTAINER}
description: |
  WebSocket notification gateway
  Holds many idle browser connections, and delivers to them what backends
  publish over HTTP, NATS or Redis.

contents:
  - { src: "${STAGE}/doorbell", dst: /usr/bin/doorbell, expand: true, file_info: { mode: 0755 } }
  - { src: "${STAGE}/doorbell.1.gz", dst: /usr/share/man/man1/doorbell.1.gz, expand: true }
  - { src: "${STAGE}/bash", dst: /usr/share/bash-completion/completions/doorbell, expand: true }
  - { src: "${STAGE}/fish", dst: /usr/share/fish/vendor_completions.d/doorbell.fish, expand: true }
  - { src: "${STAGE}/zsh", dst: /usr/share/zsh/vendor-completions/_doorbell, expand: true, packager: deb }
  - { src: "${STAGE}/zsh", dst: /usr/share/zsh/site-functions/_doorbell, expand: true, packager: rpm }
  - { src: "${STAGE}/doc", dst: /usr/share/doc/doorbell, expand: true, type: tree }
  - { src: "${STAGE}/share", dst: /usr/share/doorbell, expand: true, type: tree }
  - { src: deploy/doorbell.service, dst: /usr/lib/systemd/system/doorbell.service, file_info: { mode: 0644 } }
  - { src: deploy/package/sysusers.conf, dst: /usr/lib/sysusers.d/doorbell.conf, file_info: { mode: 0644 } }

scripts:
  postinstall: deploy/package/postinstall.sh
  preremove: deploy/package/preremove.sh
  postremove: deploy/package/postremove.sh

# procps and util-linux have the unit's kill, ps and pgrep. Kafka's client uses OpenSSL and zlib.
overrides:
  deb:
    depends: ["libc6 (>= ${GLIBC})", libgcc-s1, libssl3, zlib1g, ca-certificates, procps, systemd]
  rpm:
    depends: ["glibc >= ${GLIBC}", libgcc, "libssl.so.3()(64bit)", "libz.so.1()(64bit)", ca-certificates, procps-ng, util-linux, systemd]

rpm:
  # The default is the name of the machine that built it.
  buildhost: localhost
