"""Differentiation, from nodes to nodes."""
