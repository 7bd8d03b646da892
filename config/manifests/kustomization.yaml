# The controller, as a base. For the CronJob, list a copy of cronjob.yaml in your own kustomization.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - controller.yaml
