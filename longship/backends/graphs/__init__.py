"""Models whose fields have lengths of their own, such as a mesh's edges. Each request is whole.

`onnx_files`, `pytorch_models` and `python_calls` list the ways in which a model might take its
arrays, whose forms are in `arguments`. `loading` chooses one by `trial`, and has C check the
columns that `indices` finds. If no way runs, `relations` guesses at counts and offsets.
"""
