"""The errors that typevec raises on purpose. Each message gives the value, the rule and the fix."""


class TypevecError(Exception):
    """Base class. The command line prints these without a traceback."""


class InputError(TypevecError, ValueError):
    """A row, a file or an argument breaks a rule."""


class KnowledgeBaseError(InputError):
    """The same, in a file of entities that was given as the knowledge base."""


class FormatError(TypevecError, ValueError):
    """A stored model, index or job is damaged, foreign or from a newer release."""


class ModelError(TypevecError, ValueError):
    """A model cannot be exported or run as asked, or is not the one that an index needs."""


class DeviceError(TypevecError, RuntimeError):
    """A device cannot be used."""
