"""Errors that concern one file, which is then skipped."""


class UnreadableImageError(Exception):
    """A file cannot be used as an image. The message is the reason, such as "empty file"."""

    @property
    def reason(self) -> str:
        return str(self)


class FileReadError(UnreadableImageError):
    """The file's bytes could not be read. A retry may succeed, so this is never cached."""
