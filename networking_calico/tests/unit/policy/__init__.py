"""The evaluation of Calico's policies, on plain data."""
