"""Models that run on a GPU, for `Programme(device=)`.

`staging` takes batches through one device, whatever its library, and `group` shares a node's
ranks among several. `loading` makes a backend of those, once `comparison` has found that they
answer as the CPU does. Only `torch_cuda` and `driver` call CUDA. Each kind of model has its own
`on_device`.
"""
