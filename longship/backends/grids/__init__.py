"""What the kinds of model share for a programme with a halo.

A kind makes a `source.BlockModel` for each number of axes that its model takes. `loading` finds
the reach and makes the backend, which `trial` compares with the model. `in_python` calls a model
there.
"""
