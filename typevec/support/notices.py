"""What a user should hear once a run, however many batches it holds for."""

import logging

log = logging.getLogger(__name__)


class Notices:
    """A server is `quiet`, since its log would tell of its callers' text."""

    def __init__(self) -> None:
        self.quiet, self._seen = False, set[object]()

    @property
    def given(self) -> set[object]:
        """What another process of the same run need not say again."""
        return {own for own in [*self._seen] if isinstance(own, str | tuple)}

    def is_new(self, subject: object) -> bool:
        if self.quiet or subject in self._seen:
            return False
        self._seen.add(subject)
        return True

    def say(self, notice: str) -> None:
        if self.is_new(notice):
            log.warning("%s", notice)
