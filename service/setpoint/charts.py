"""The chart library behind the dashboard and the backtest's report."""

from importlib.resources import files


def plotly_js() -> bytes:
    """The whole of plotly.js, from the package that ships it, so that no page needs the network."""
    return files("plotly").joinpath("package_data/plotly.min.js").read_bytes()
