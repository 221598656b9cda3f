"""Reading a text file a page at a time."""

from pathlib import Path

_MAX_BYTES_PER_CHAR = 4


def read_page(path: Path, offset: int, size: int) -> tuple[str, int | None]:
    """Whole characters from about `size` bytes at `offset`, and where the next page starts."""
    try:
        with path.open("rb") as file:
            file.seek(offset)
            data = file.read(size + _MAX_BYTES_PER_CHAR)
    except FileNotFoundError:
        return "", None
    end = size
    while end < min(len(data), size + _MAX_BYTES_PER_CHAR - 1) and data[end] & 0xC0 == 0x80:
        end += 1
    return data[:end].decode(errors="replace"), offset + end if end < len(data) else None
