"""What a flow is: components, ports, the graph and its checks."""
