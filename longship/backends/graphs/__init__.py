"""Models whose fields have lengths of their own, such as a mesh's edges. Each request is whole.

A kind lists the ways in which its model might take its arrays, whose forms are in `arguments`.
`loading` chooses one by `trial`, and has C check the columns that `indices` finds. If no way runs,
`relations` guesses at counts and offsets. `in_python` calls a model there.
"""
