"""A look-up table as a model."""


class Table:
    pass
