"""The image policy: allowed registries, digest pinning and known vulnerabilities."""
