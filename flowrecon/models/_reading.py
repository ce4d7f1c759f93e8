"""Files of ``torch.save``, read without running any code in them."""

import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch

from flowrecon.models._before_zip import read_before_zip


def read_saved(path: Path, allowed: Sequence[type] = ()) -> Any:
    """The contents, with every tensor on the CPU. Objects of the allowed classes may be there."""
    with path.open("rb") as file:
        try:
            if file.peek(2)[:2] != b"PK":
                return read_before_zip(file, allowed)
            # torch.load ignores an archive's checksums, and would return altered weights.
            with zipfile.ZipFile(file) as archive:
                # After set_crc32_options(False), torch writes zeros in their place.
                has_sums = any(entry.CRC for entry in archive.infolist())
                if has_sums and (damaged := archive.testzip()):
                    raise zipfile.BadZipFile(f"Bad checksum for {damaged}")
            file.seek(0)
            # On exit, safe_globals forbids its classes, so leave out those that the user allows.
            known = torch.serialization.get_safe_globals()
            with torch.serialization.safe_globals([kind for kind in allowed if kind not in known]):
                return torch.load(file, map_location="cpu", weights_only=True, mmap=False)
        except Exception as error:  # Damage makes an unpickler raise almost anything.
            raise ValueError(
                f"{path}: not a checkpoint, or a damaged one ({type(error).__name__}). Only "
                "tensors, numbers and strings are read, since other objects could run code."
            ) from error
