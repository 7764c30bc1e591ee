"""Real guests, booted and moved by Nova's libvirt driver. tools/test-vms runs these."""
