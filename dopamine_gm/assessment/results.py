"""What `assess` found, as tables, text, JSON and a figure."""

import dataclasses
import functools
import json
import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from dopamine_gm.analysis import figures
from dopamine_gm.analysis.figures import Figures
from dopamine_gm.basics import csv_table
from dopamine_gm.output import files, style, text_table
from dopamine_gm.trained import evaluation_views

LOGGED = "logged"
FORMAT_VERSION = 1
_COLUMNS = [f"{name}{end}" for name in figures.NAMES for end in ("", "_low", "_high")]


class Finding(NamedTuple):
    figures: Figures
    totals: np.ndarray | None = None  # a large sample of them
    difference: Figures | None = None  # from the logged policy's
    in_gaps: float | None = None  # the share of its episodes that the log cannot judge
    declined: str | None = None  # why it has no figures

    @property
    def verdict(self) -> str:
        """On its CVaR, against the logged policy's."""
        if not self.difference:
            return "declined" if self.declined else ""
        low, high = self.difference["cvar_low"] or 0, self.difference["cvar_high"] or 0
        rounding = 1e-9 * abs(self.figures["cvar"] or 0)
        return "safer" if low > rounding else "riskier" if high < -rounding else "too close to tell"


@dataclasses.dataclass(repr=False)
class Assessment:
    facts: dict[str, Any]  # about the log and the settings
    findings: dict[str, Finding]
    _check: dict[str, Any]

    @functools.cached_property
    def table(self) -> pd.DataFrame:
        """A row for each policy and for `logged`. A figure that is not known is NaN."""
        table = pd.DataFrame(list(self._rows.values()), pd.Index(self._rows, name="policy"))
        return table.astype(dict.fromkeys(table.columns.drop(["verdict", "declined"]), float))

    @functools.cached_property
    def check(self) -> pd.DataFrame:
        """The logged behaviour's figures: `fitted`, and `real` in held-out episodes."""
        return pd.DataFrame({name: self._check[name] for name in ("fitted", "real")}, dtype=float).T

    @property
    def doubt(self) -> str | None:
        """A warning, if the fit missed the held-out episodes."""
        fitted, real, size = (self._check[name] for name in ("fitted", "real", "size"))
        ends = {name: (real[f"{name}_low"], real[f"{name}_high"]) for name in ("mean", "cvar")}
        if not any(figures.misses(fitted[name], *each, size) for name, each in ends.items()):
            return None
        return (
            "The fit for the logged behaviour missed the held-out episodes, so do not rely on its "
            "estimates. The observation may lack something that drove the choices or the rewards."
        )

    def __repr__(self) -> str:
        facts, levels = self.facts, (self.facts["alpha"], self.facts["below"])
        cells = evaluation_views.figure_cells
        columns = {
            name: cells(x.figures, *levels)
            | cells(x.difference or {}, *levels, is_difference=True)
            | {"its tail is": x.verdict or "-"}
            for name, x in self.findings.items()
        }
        check = {name: cells(self._check[name], *levels) for name in ("fitted", "real")}
        cut = f" The log cuts off {facts['cut_off']:,}, and the fit completes their totals."
        return "\n\n".join(
            [
                f"{facts['logs']} has {facts['episodes']:,} episodes and {facts['rows']:,} rows."
                f"{cut * bool(facts['cut_off'])} The observation is "
                f"{', '.join(facts['observation']) or 'empty'}.",
                f"An episode's total, with 95% intervals:\n{_rendered(columns)}",
                *(f"{x} is declined. {y.declined}" for x, y in self.findings.items() if y.declined),
                f"As a check, the logged behaviour in {self._check['episodes']:,} held-out "
                f"episodes:\n{_rendered(check)}",
            ]
        )

    def plot(self) -> Figure:
        """The cdf of each policy's total, on a log scale that opens up the lower tail."""
        shown = [
            {"method": name, "cvar_alpha": self.facts["alpha"], "scores": _thinned(each.totals)}
            | each.figures
            for name, each in self.findings.items()
            if each.totals is not None
        ]
        return evaluation_views.plot_tails(shown)

    def write(self, out: str | os.PathLike[str]) -> None:
        """Into that folder: `table.csv`, `assessment.json` and `tails.png`."""
        plain = {"format_version": FORMAT_VERSION, **self.facts, "policies": self._rows}
        plain["check"] = self._check | {"doubt": self.doubt}
        with files.result_folder(Path(out), "assess", {}, [Path(self.facts["logs"])]) as scratch:
            rows = ([name, *row.values()] for name, row in self._rows.items())
            csv_table.write(scratch / "table.csv", [["policy", *self._rows[LOGGED]], *rows])
            (scratch / "assessment.json").write_text(json.dumps(plain, indent=2) + "\n")
            with style.applied():
                self.plot().savefig(scratch / "tails.png", dpi=130)

    @property
    def _rows(self) -> dict[str, dict[str, Any]]:
        return {
            name: {column: each.figures.get(column) for column in _COLUMNS}
            | {f"difference_{column}": (each.difference or {}).get(column) for column in _COLUMNS}
            | {"in_gaps": each.in_gaps, "verdict": each.verdict, "declined": each.declined or ""}
            for name, each in self.findings.items()
        }


def _rendered(columns: dict[str, dict[str, str]]) -> str:
    labels = max(map(list, columns.values()), key=len)
    rows = ([label, *(cells.get(label, "-") for cells in columns.values())] for label in labels)
    return text_table.render([["", *columns], *rows])


def _thinned(totals: np.ndarray) -> np.ndarray:
    """Few enough to draw, and no deeper into the tail than a log can tell."""
    count = min(len(totals), 2000)
    return np.quantile(totals, (np.arange(count) + 0.5) / count)
