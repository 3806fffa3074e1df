"""A field that carries its own equation."""


class Transport:
    def check(self, programme: str, name: str, inputs: object, outputs: object) -> None:
        pass
