"""Errors that name their cause in one line. Each is also the matching builtin."""


class OdetError(Exception):
    """Base of every error that bad input causes; the commands print it with no traceback."""


class MissingFileError(OdetError, FileNotFoundError):
    """A scene, model, dataset or recipe is not where it was said to be."""


class SceneError(OdetError, ValueError):
    """A scene cannot be read."""


class ModelError(OdetError, ValueError):
    """A model or checkpoint cannot be loaded or exported."""


class ProviderError(OdetError, RuntimeError):
    """An execution provider cannot run the model, or runs it wrongly."""


class DatasetError(OdetError, ValueError):
    """A dataset's layout or labels cannot be read."""


class OptionError(OdetError, ValueError):
    """An option or a recipe has a value that cannot work."""


class OutputError(OdetError, OSError):
    """A result cannot be written."""


def one_line(error: BaseException) -> str:
    """The innermost cause of a library's error, on one line."""
    while error.__cause__ is not None:
        error = error.__cause__
    return " ".join(str(error).split()) or type(error).__name__
