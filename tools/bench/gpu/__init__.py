"""The benchmark of the GPU path. It needs a GPU, PyTorch and the `tierfs` package."""
