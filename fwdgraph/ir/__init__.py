"""The intermediate representation: sizes, dtypes, ops, nodes and their order."""
