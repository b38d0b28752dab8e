#!/usr/bin/env bash
# The part of up.sh that needs no Docker: fake GPUs, the chart and an example. Usage: install.sh CONTEXT IMAGE_TAG
set -euo pipefail
cd "$(dirname "$0")/.."

context=${1:?name the kubeconfig context}
tag=${2:?name the tag of the image}
kube() { kubectl --context "$context" "$@"; }

# A kubelet advertises any extended resource in its Node's capacity, and starts pods that ask for it.
for node in $(kube get nodes --selector topology.muster.dev/rack --output name); do
  kube patch "$node" --subresource status --type merge \
    --patch '{"status": {"capacity": {"nvidia.com/gpu": "8"}, "allocatable": {"nvidia.com/gpu": "8"}}}'
done

helm upgrade --install muster manifests/chart --kube-context "$context" \
  --namespace muster-system --create-namespace --values kind/values.yaml --set-string image.tag="$tag"
kube --namespace muster-system rollout status deployment/muster --timeout 5m

kube apply --filename config/examples/quickstart/queues.yaml
kube --namespace default delete job hello --ignore-not-found --cascade foreground
# The webhook's Service takes a moment to follow its Pod.
for tries_left in {60..0}; do
  kube create --filename kind/job.yaml && break
  ((tries_left)) || exit 1
  sleep 1
done
kube --namespace default wait job/hello --for condition=Complete --timeout 5m
kube --namespace default get pods --selector batch.kubernetes.io/job-name=hello --output wide
