"""The ops, by family. `define` says how one is written."""
