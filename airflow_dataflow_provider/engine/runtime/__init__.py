"""How a flow runs: threads, channels and the gate that publishes."""
