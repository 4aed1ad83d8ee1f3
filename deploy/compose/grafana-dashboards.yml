apiVersion: 1
providers:
  - name: Doorbell
    type: file
    options:
      path: /etc/monitoring
