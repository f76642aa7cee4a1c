"""Moves as reshapes, permutes, slices and pads in an array's own library. Never imports LLVM."""
