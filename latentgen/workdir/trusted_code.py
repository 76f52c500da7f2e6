"""Remembering which code this user has named for a local autoencoder, so that it need be named only once.

The record is in the user's own state folder, so a work folder from elsewhere cannot choose what runs.
"""

import hashlib
import json
from contextlib import suppress
from pathlib import Path

from platformdirs import user_state_path

from latentgen import autoencoders, storage
from latentgen.autoencoders import Autoencoder, Sealed, local

_KIND = "autoencoder callable"


def remember(autoencoder: Autoencoder, spec: str) -> None:
    with suppress(OSError):  # With a read-only home, each command asks for --autoencoder.
        storage.write_json(
            _record(autoencoder), _KIND, {"spec": local.absolute(spec), "folder": str(Path.cwd())}
        )


def unseal(autoencoder: Autoencoder, spec: str | None = None) -> Autoencoder:
    """Make a `Sealed` autoencoder runnable, with the code named now or before, if there is any."""
    if not isinstance(autoencoder, Sealed):
        return autoencoder
    if spec:
        opened = autoencoder.opened(spec)
        remember(opened, spec)
        return opened
    if (path := _record(autoencoder)).is_file():
        record = storage.read_json(path, _KIND)
        return autoencoder.opened(record["spec"], Path(record["folder"]))
    return autoencoder


def _record(autoencoder: Autoencoder) -> Path:
    description = json.dumps(autoencoders.describe(autoencoder), sort_keys=True)
    return (
        user_state_path("latentgen")
        / "callables"
        / f"{hashlib.sha256(description.encode()).hexdigest()}.json"
    )
