"""A real Kubernetes control plane with Muster on loopback, in which only the kubelets are simulated."""
