"""The ML2 mechanism driver, the core plugin and their workers."""
