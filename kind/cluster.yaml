# Two racks of two workers. up.sh gives each worker eight GPUs that exist only in its status.
apiVersion: kind.x-k8s.io/v1alpha4
kind: Cluster
nodes:
  - role: control-plane
  - role: worker
    labels:
      topology.kubernetes.io/zone: zone-a
      topology.muster.dev/rack: rack-1
      nvidia.com/gpu.product: H100
  - role: worker
    labels:
      topology.kubernetes.io/zone: zone-a
      topology.muster.dev/rack: rack-1
      nvidia.com/gpu.product: H100
  - role: worker
    labels:
      topology.kubernetes.io/zone: zone-b
      topology.muster.dev/rack: rack-2
      nvidia.com/gpu.product: H100
  - role: worker
    labels:
      topology.kubernetes.io/zone: zone-b
      topology.muster.dev/rack: rack-2
      nvidia.com/gpu.product: H100
