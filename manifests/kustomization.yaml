# The chart's defaults, for `kubectl apply -k`. An overlay sets the image: docs/install.md has one.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources: [nodens.yaml]
