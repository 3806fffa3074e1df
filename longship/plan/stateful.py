"""Models that keep state."""


class StatefulEngineBackend:
    pass


class TransactionalEngine:
    pass
