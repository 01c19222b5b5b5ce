"""From a graph to statements over buffers. `pipeline` runs the passes in order."""
