"""Every exception that Longship raises on purpose."""


class LongshipError(Exception):
    """The base of them all."""


class PlanError(LongshipError):
    """The plan was refused before anything ran. A launch raises it on every rank."""


class FieldError(LongshipError):
    """This call's arrays are wrong, or an active input is not finite. Nothing was changed."""


class ResponseRejected(LongshipError):
    """The model's answer failed a check. No field was changed."""


class PeerFailure(LongshipError):
    """The run is over. The message is the first cause."""
