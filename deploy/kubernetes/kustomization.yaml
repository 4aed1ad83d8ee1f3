# Create the Secret named doorbell first, as docs/deploy.md shows.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources:
  - statefulset.yaml
  - services.yaml

# Its name ends in a hash of the file, so an edit rolls the pods.
configMapGenerator:
  - name: doorbell
    files: [doorbell.toml]

images:
  - name: doorbell
    # Where you pushed the image. No registry is named .invalid, so nobody else's can be pulled.
    newName: set-me.invalid/doorbell
