"""Users' text, made fit for where it is written."""

import re


def printable(text: str) -> str:
    """Without control characters, or the lone surrogates that stand for a file name's undecodable bytes."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]", "?", text)


def file_stem(text: str) -> str:
    """Letters and digits of any script, and nothing that a file system or a shell gives a meaning to."""
    stem = re.sub(r"[^\w.-]+", "_", re.sub(r"\.[A-Za-z]\w{1,3}$", "", text)).strip("._-")
    return stem.encode()[-120:].decode(errors="ignore") or "source"


def encodable(value: object) -> str:
    """For UTF-8, which has no place for a file name's undecodable bytes."""
    return str(value).encode(errors="replace").decode()


def name_of(code: object) -> str:
    """A user's function by its own name, and an object by its class's."""
    return getattr(code, "__name__", type(code).__name__)
