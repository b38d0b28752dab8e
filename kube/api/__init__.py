"""The objects of the API group muster.dev. The CRDs are generated from these types."""
