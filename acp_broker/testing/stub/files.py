"""Making a cassette's file changes, inside one folder and nowhere else."""

import binascii
import os

from .cassette import is_plain_name
from .wire import Table, encode_text


def is_inside(path: str, root: str) -> bool:
    return is_plain_name(os.path.relpath(os.path.realpath(path), os.path.realpath(root)))


def change_file(entry: Table, root: str) -> None:
    folder, name = os.path.split(os.path.join(root, entry["file"]))
    # The file itself may be a link: it is replaced, and never followed.
    path = os.path.join(os.path.realpath(folder), name)
    if not is_plain_name(os.path.relpath(path, os.path.realpath(root))):
        raise PermissionError("it leads out of the workspace")
    if os.path.isdir(path) and not os.path.islink(path):
        for empty, _, _ in os.walk(path, topdown=False):
            os.rmdir(empty)
    elif os.path.lexists(path):
        os.remove(path)
    if entry.get("deleted"):
        return
    os.makedirs(os.path.dirname(path), exist_ok=True)
    if "link" in entry:
        os.symlink(entry["link"], path)
        return
    content = encode_text(entry["text"]) if "text" in entry else binascii.a2b_base64(entry["base64"])
    mode = 0o777 if entry.get("executable") else 0o666
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
        file.write(content)
