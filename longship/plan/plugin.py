"""A shared library as a model."""


class Plugin:
    pass
