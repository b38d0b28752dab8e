# For the kube-scheduler that runs in Muster's own Pod, beside the cluster's default scheduler.
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
# Sampling happens before the extender is asked, and would hide most planned nodes from it.
percentageOfNodesToScore: 100
clientConnection:
  qps: 500
  burst: 1000
leaderElection:
  leaderElect: true
  resourceName: muster-scheduler
  resourceNamespace: muster-system
profiles:
  - schedulerName: muster
    pluginConfig:
      # Breaks ties between the extender's scores towards packing too.
      - name: NodeResourcesFit
        args:
          scoringStrategy:
            type: MostAllocated
# One extender, listed twice for two time-outs: filter blocks the scheduling loop, so it must fail fast, while bind
# waits for a whole gang. Neither is `ignorable`, which would bind members alone during an outage, and neither has
# `managedResources`, which would let a member without GPUs pass unseen.
extenders:
  - urlPrefix: http://127.0.0.1:8888
    filterVerb: filter
    prioritizeVerb: prioritize
    preemptVerb: preempt
    weight: 150 # one point outweighs all of kube-scheduler's own scores
    nodeCacheCapable: true
    httpTimeout: 10s
  - urlPrefix: http://127.0.0.1:8888
    bindVerb: bind
    nodeCacheCapable: true
    httpTimeout: 15m
