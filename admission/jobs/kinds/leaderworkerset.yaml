apiVersion: leaderworkerset.x-k8s.io/v1
kind: LeaderWorkerSet
plural: leaderworkersets
gated:
  gangsWhen: [{path: spec}]
  nameLabel: leaderworkerset.sigs.k8s.io/name
  gangLabel: leaderworkerset.sigs.k8s.io/group-index
roles:
  - name: leader
    at: spec.leaderWorkerTemplate
    when: [{path: leaderTemplate}]
    template: leaderTemplate
    podLabels: &leader {leaderworkerset.sigs.k8s.io/name: "{job}", leaderworkerset.sigs.k8s.io/worker-index: "0"}
  - name: leader
    at: spec.leaderWorkerTemplate
    when: [{path: leaderTemplate, values: [null]}]
    template: workerTemplate
    podLabels: *leader
  - name: worker
    at: spec.leaderWorkerTemplate
    template: workerTemplate
    count: [{path: size, less: 1, rankLabel: leaderworkerset.sigs.k8s.io/worker-index}]
    ranksFromOneWhen: [{path: workerTemplate}]
    afterEarlierRolesWhen: [{path: $.spec.startupPolicy, values: [LeaderReady]}]
    podLabels: {leaderworkerset.sigs.k8s.io/name: "{job}"}
unsupported:
  - path: metadata.annotations.leaderworkerset\.sigs\.k8s\.io/exclusive-topology
    because: its workers would be created only once their leader is bound; use muster.dev/required-topology
  - path: metadata.annotations.leaderworkerset\.sigs\.k8s\.io/subgroup-exclusive-topology
    because: its pods would get affinity that the plan does not know of; use muster.dev/podset-slice-required-topology
