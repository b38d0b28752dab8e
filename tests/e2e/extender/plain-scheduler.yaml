# The least favourable kube-scheduler: it sends whole Node objects, and offers only a sample of them.
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
profiles:
  - schedulerName: muster
extenders:
  - urlPrefix: http://127.0.0.1:8888
    filterVerb: filter
    prioritizeVerb: prioritize
    preemptVerb: preempt
    bindVerb: bind
    weight: 150
    nodeCacheCapable: false
    httpTimeout: 15m
