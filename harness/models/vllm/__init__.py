"""vLLM, in a process of its own. Only `worker` imports it."""
