"""Files that go with a goal."""

import base64
import os
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from acp_broker.contract.errors import InvalidInput

_MAX_TOTAL_BYTES = 20 * 1024 * 1024
_IMAGE_TYPES = {".png": "png", ".jpg": "jpeg", ".jpeg": "jpeg", ".gif": "gif", ".webp": "webp"}


class Attachment(NamedTuple):
    name: str
    content: str
    """Text, or an image in base64."""
    image_type: str | None = None


def read_attachments(names: Iterable[str], folder: Path) -> tuple[Attachment, ...]:
    attachments, room = [], _MAX_TOTAL_BYTES
    for name in names:
        path = folder / os.path.expanduser(name)
        try:
            if not path.is_file():
                raise InvalidInput(f"files: {path} is not a file")
            if (room := room - path.stat().st_size) < 0:
                raise InvalidInput(f"files: together they are over the limit of {_MAX_TOTAL_BYTES >> 20} MiB")
            if image := _IMAGE_TYPES.get(path.suffix.lower()):
                attachments.append(Attachment(name, base64.b64encode(path.read_bytes()).decode(), f"image/{image}"))
            else:
                attachments.append(Attachment(name, path.read_text(encoding="utf-8-sig")))
        except OSError as error:
            raise InvalidInput(f"files: {path}: {error.strerror}") from None
        except UnicodeDecodeError:
            raise InvalidInput(f"files: {path} is neither UTF-8 text nor a PNG, JPEG, GIF or WebP image") from None
    return tuple(attachments)
