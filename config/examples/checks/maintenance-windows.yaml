# Windows apply to all queued work. No queue has to list them.
apiVersion: muster.dev/v1alpha1
kind: MaintenanceWindow
metadata:
  name: firmware
spec:
  nodeSelector:
    matchLabels: {topology.muster.dev/rack: r1}
  start: "2031-03-01T08:00:00+01:00"
  end: "2031-03-01T12:00:00+01:00"
  drainSeconds: 600
---
apiVersion: muster.dev/v1alpha1
kind: MaintenanceWindow
metadata:
  name: weekly-patching
spec:
  nodeSelector:
    matchLabels: {topology.muster.dev/rack: r2}
  schedule: "30 2 * * SUN"
  timeZone: Europe/Berlin
  durationSeconds: 7200
  unboundedJobs: Allow
