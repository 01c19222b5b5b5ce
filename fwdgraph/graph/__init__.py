"""Graphs: their nodes, names, weights and feeds."""
