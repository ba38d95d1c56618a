"""The shipped models. `recipes.sh` holds the commands that made them."""

from pathlib import Path

FOLDER = Path(__file__).parent


def shipped_models(earlier: bool = False) -> dict[str, Path]:
    """Each shipped model's file, by name. With `earlier`, those too that a better one replaced, as NAME@1."""
    files = [file for file in FOLDER.glob("*.safetensors") if earlier or "@" not in file.stem]
    files.sort(key=lambda file: (file.stem.rstrip("0123456789"), len(file.stem), file))
    return {file.stem: file for file in files}


def predecessors(name: str) -> tuple[str, ...]:
    """The shipped models that once had this name. Feedback that they wrote still decodes under it."""
    return tuple(other for other in shipped_models(earlier=True) if other.startswith(f"{name}@"))
