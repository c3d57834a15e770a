"""Operators without weights: resizing, block moves, max pooling and unpooling."""
