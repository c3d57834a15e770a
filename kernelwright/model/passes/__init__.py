"""Rewrites of a graph, between its import and its lowering."""
