"""NVIDIA GPUs: nests are scheduled as tiles, emitted as LLVM IR, compiled to PTX and launched through the driver."""
