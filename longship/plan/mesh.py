"""A finite-volume mesh."""


class Mesh:
    pass
