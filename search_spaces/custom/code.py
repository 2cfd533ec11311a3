"""A custom search space's code, as a run stores it."""

import ast
import hashlib
from dataclasses import dataclass
from pathlib import Path

from results.errors import InputError
from results.records import CodeReference


@dataclass(frozen=True)
class UserCode:
    content: bytes  # a Python file's text, or a pickled object
    reference: CodeReference

    @classmethod
    def read_file(cls, argument: str) -> tuple[str, UserCode]:
        """Return the search's name and the code for `FILE.py:NAME`."""
        file, _, attribute = argument.rpartition(":")
        if not file or not attribute.isidentifier():
            raise InputError(
                f"Name a space as FILE.py:NAME, such as space.py:build, not {argument}."
            )
        try:
            content = Path(file).read_bytes()
            tree = ast.parse(content, file)
        except OSError as error:
            raise InputError(f"Cannot read {file}: {error.strerror}.") from error
        except (SyntaxError, ValueError) as error:
            raise InputError(f"{file} is not valid Python: {error}.") from error
        origin, code_hash = str(Path(file).resolve()), _hash_text(ast.unparse(tree))
        name = f"{Path(file).stem}.{attribute}"
        return name, cls(content, CodeReference(attribute, origin, code_hash))

    @classmethod
    def serialize_object(cls, space: object) -> tuple[str, UserCode]:
        from search_spaces.custom.serialization import describe_code, get_name, pickle_by_value

        name, code_hash = get_name(space), _hash_text(describe_code(space))
        return name, cls(pickle_by_value(space), CodeReference(None, name, code_hash))


def _hash_text(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:16]
