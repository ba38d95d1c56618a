"""The shipped models. `recipes.sh` holds the commands that made them."""

from pathlib import Path


def shipped_models() -> dict[str, Path]:
    """Each shipped model's file, by name."""
    files = sorted(
        Path(__file__).parent.glob("*.safetensors"), key=lambda f: (f.stem.rstrip("0123456789"), len(f.stem), f)
    )
    return {file.stem: file for file in files}
