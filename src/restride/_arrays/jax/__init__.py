"""The adapter for JAX. It is imported only after JAX is."""
