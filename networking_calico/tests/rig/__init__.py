"""Real servers and small stand-ins, for the tests, the demo and the benchmark.

The rig imports nothing of the product, so it can judge it. Each server is a context manager that
listens on a free loopback port, keeps its files in the folder it is given, and leaves nothing
running.
"""
