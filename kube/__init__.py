"""The Kubernetes edge: client, watch caches, leases, events and typed API objects."""
