"""Is the control plane healthy now?"""
