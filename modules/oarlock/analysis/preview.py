"""A run as a notebook shows it: its score, its learning curve and its last video."""

import base64
import html
from collections.abc import Mapping
from pathlib import Path

from oarlock.analysis.curves import learning_curves
from oarlock.analysis.figures import FigureOptions, draw_curves
from oarlock.analysis.runs import LoggedRun
from oarlock.core.errors import OarlockError
from oarlock.logs.video import videos_in
from oarlock.stores.run_folder import read_record, short

_LARGEST_VIDEO = 20 * 2**20  # bytes, since the notebook's file holds a copy


def as_html(folder: Path, status: str, metrics: Mapping[str, float]) -> str:
    """A piece of a page that needs no other files."""
    step = max(read_record(folder).get("timesteps", 0), metrics.get("timesteps", 0))  # a stop writes no log row
    facts = [status, f"at step {step:,.0f}"]
    facts += [f"with a score of {metrics['reward']:,.2f}"] if "reward" in metrics and status == "finished" else []
    heading = f"<code>{html.escape(str(short(folder)))}</code>: {html.escape(' '.join(facts))}"
    row = "display: flex; flex-wrap: wrap; gap: 1em; align-items: center"
    return f'<p>{heading}</p><div style="{row}">{_curve(folder)}{_video(folder)}</div>'


def _curve(folder: Path) -> str:
    options = FigureOptions()
    try:
        figure = draw_curves(learning_curves([LoggedRun(folder)], options, warn=False), options, None)
    except OarlockError:
        return "<p>It has logged no returns.</p>"
    return f'<img alt="Its learning curve" src="{_embedded("image/png", figure._repr_png_())}">'


def _video(folder: Path) -> str:
    if not (videos := videos_in(folder / "videos")):
        return ""
    if (newest := videos[max(videos)]).stat().st_size > _LARGEST_VIDEO:
        return f"<p>Its video is too large to show: <code>{html.escape(str(short(newest)))}</code></p>"
    source = _embedded("video/mp4", newest.read_bytes())
    return f'<video controls loop muted style="max-width: 400px; max-height: 400px" src="{source}"></video>'


def _embedded(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"
