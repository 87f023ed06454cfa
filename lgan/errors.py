"""The failures that lgan expects. The command line prints them as one line and exits with 2."""


class LganError(Exception):
    """A failure whose message names its cause and, where there is one, the fix."""


class InputError(LganError, ValueError):
    """Data, a file or an option that lgan can't use."""


class ConvergenceError(LganError, RuntimeError):
    """A transport problem that did not reach its tolerance."""


class TrainingError(LganError, RuntimeError):
    """Training can't go on. The last checkpoint is whole."""


class ExtrapolationWarning(UserWarning):
    """A condition lies outside the range that the model was trained on."""
