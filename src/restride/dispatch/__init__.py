"""One call's life: check its arrays, find the cached plan, choose the back end, allocate, run."""
