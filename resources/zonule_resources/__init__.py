"""Files that ship with Zonule: models, lens constants, examples and the theme."""

from importlib.resources import files
from pathlib import Path


def resource_path(*parts: str) -> Path:
    """Where a shipped file lies, such as `resource_path("models", "anterior.onnx")`."""
    return Path(str(files(__name__).joinpath(*parts)))
