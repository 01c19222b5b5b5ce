"""From a graph to native code. `pipeline` makes a plan, `cpu` its machine code, and `runtime` calls that."""
