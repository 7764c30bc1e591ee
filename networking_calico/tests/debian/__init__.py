"""The install page, followed on Debian 13. Only tools/test-debian runs these."""
