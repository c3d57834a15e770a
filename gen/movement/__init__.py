"""The operators without weights, whose speed is that of memory."""
