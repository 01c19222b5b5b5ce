"""What is particular to a CPU: each kernel's schedule, the packing of weights, and LLVM IR."""
