"""The admission sidecar: a pure policy core, with controllers and webhooks around it."""
