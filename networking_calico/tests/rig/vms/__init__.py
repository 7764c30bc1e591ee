"""Real guests under libvirt and QEMU, on two compute hosts that are namespaces.

tools/test-vms installs what this needs, and gives it a network namespace of its own. The control
plane listens on that namespace's loopback, and the namespace is also the router between the hosts.
"""
