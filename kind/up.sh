#!/usr/bin/env bash
# Makes a kind cluster with fake GPUs, builds and installs Muster, and runs an example. Safe to run again.
set -euo pipefail
cd "$(dirname "$0")/.."

name=${KIND_CLUSTER_NAME:-muster}

for program in docker kind kubectl helm; do
  command -v "$program" >/dev/null || { echo "error: $program is not on PATH" >&2; exit 1; }
done

if ! kind get clusters | grep -Fx -- "$name" >/dev/null; then
  kind create cluster --name "$name" --config kind/cluster.yaml --wait 5m
fi

# Tagged by content, so that a changed build restarts the Pod.
image=$(docker build --quiet .)
tag=${image#sha256:}
tag=build-${tag:0:12}
docker tag "$image" "muster:$tag"
kind load docker-image --name "$name" "muster:$tag"

kind/install.sh "kind-$name" "$tag"

echo "Look around with: kubectl --context kind-$name get workloads.muster.dev,pods -o wide"
echo "Remove it with:   kind delete cluster --name $name"
