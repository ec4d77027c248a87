"""Making and saving a picture. Matplotlib is imported only then."""

import importlib.util
from pathlib import Path
from typing import TYPE_CHECKING

from tfrl.core.errors import missing_extra
from tfrl.core.storage.files import PathLike, atomic_file

if TYPE_CHECKING:
    from matplotlib.figure import Figure


def require_plotting() -> None:
    if importlib.util.find_spec("matplotlib") is None:
        raise missing_extra("Plotting", "plot")


def require_picture_path(path: PathLike) -> None:
    """Raises unless a picture can be saved under this name."""
    require_plotting()
    from matplotlib.backend_bases import FigureCanvasBase

    if _image_format(path) not in FigureCanvasBase.get_supported_filetypes():
        raise ValueError(f"{path} is no name for a picture. End it in .png, .svg or .pdf.")


def new_figure(width: float, height: float) -> "Figure":
    """A figure of so many inches, which needs no display."""
    require_plotting()
    from matplotlib.figure import Figure

    return Figure(figsize=(width, height), layout="constrained")


def save_figure(figure: "Figure", path: PathLike) -> None:
    """Writes it in the format of the path's extension, or else as PNG."""
    with atomic_file(path) as file:
        figure.savefig(file, format=_image_format(path), dpi=110)


def _image_format(path: PathLike) -> str:
    return Path(path).suffix.removeprefix(".").lower() or "png"
