"""Figures and tables for the kernel fit test and the contraction measurement."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from matplotlib.figure import Figure

from dopamine_gm.analysis.contraction import Contraction
from dopamine_gm.analysis.fit import Fit, FitTest
from dopamine_gm.basics import csv_table
from dopamine_gm.config import loading, mistakes, usage
from dopamine_gm.output import console, files, style, text_table

SIGNIFICANCE = 0.05


def run(name: str, gin_files: Sequence[str], gin_bindings: Sequence[str], out: Path) -> str:
    """Runs the study 'fit' or 'contraction', as gin describes it."""
    studies: dict[str, tuple[Callable[[Any, Path], str], type, bytes]] = {
        "fit": (fit, FitTest, b"kernel,seed,p_value"),
        "contraction": (contraction, Contraction, b"metric,noise,median_ratio"),
    }
    (write, kind, header), sources = studies[name], loading.parse(gin_files, gin_bindings)
    with files.result_folder(out, name, {f"{name}.csv": header}) as scratch:
        with mistakes.located(sources):
            table = write(kind(), scratch)
        console.warn_of_idle(mistakes.without_effect(sources, usage.current()))
    return table.replace(str(scratch), str(out))


def contraction(study: Contraction, out: Path) -> str:
    """Writes contraction.csv and its figure, and returns a table."""
    ratios = study.ratios()
    rows = [
        [name, noise, np.median(cases), cases.max(), np.mean(cases > 1)]
        for name, by_noise in ratios.items()
        for noise, cases in zip(study.noises, by_noise, strict=True)
    ]
    header = ["metric", "noise", "median_ratio", "largest_ratio", "share_expanding"]
    csv_table.write(out / "contraction.csv", [header, *rows])
    with style.applied():
        figure = Figure((11, 4.2), layout="constrained")
        panels = figure.subplots(1, 2, sharey=True)
        for axes, title, percentile in zip(panels, ("Median", "Largest"), (50, 100), strict=True):
            for name, look in style.line_styles(ratios).items():
                heights = np.percentile(ratios[name], percentile, 1)
                axes.semilogx(study.noises, heights, ".", label=name, **look)
            # A logarithmic axis labels itself in mathtext, which our style turns off.
            axes.xaxis.set_major_formatter("{x:g}")
            axes.xaxis.set_minor_formatter("")
            axes.axhline(1, color="grey", linestyle="--", linewidth=1)
            axes.set(
                title=f"{title} of {study.cases} cases, γ = {study.gamma}",
                xlabel="stddev of the reward",
            )
        panels[0].set(ylabel="squared distance after a step / before", ylim=(0, 1.5))
        figure.legend(panels[0].lines[:-1], ratios, loc="outside right center")
        style.save(figure, out, "contraction")

    table: list[list[object]] = [["metric", "largest ratio", "expands with noise up to"]]
    for name, by_noise in ratios.items():
        expanding = np.compress(by_noise.max(1) > 1, study.noises)
        table.append(
            [name, f"{by_noise.max():.3f}", f"{expanding.max():g}" if len(expanding) else "never"]
        )
    return f"{text_table.render(table)}\nThe figure and contraction.csv are in {out}"


def fit(test: FitTest, out: Path) -> str:
    """Writes fit.csv and three figures, and returns a table."""
    fits = test.run()
    final = {name: result.p_values[:, -1] for name, result in fits.items()}
    rows = [[name, seed, p] for name in final for seed, p in enumerate(final[name])]
    csv_table.write(out / "fit.csv", [["kernel", "seed", "p_value"], *rows])
    with style.applied():
        style.save(_kernels(test), out, "kernels")
        style.save(_particles(test, fits), out, "particles")
        style.save(_p_values(fits), out, "p_values")
    table: list[list[object]] = [["kernel", "median p", f"at {SIGNIFICANCE}", "each seed"]]
    for name, p_values in final.items():
        verdict = "passes" if np.median(p_values) > SIGNIFICANCE else "fails"
        table.append(
            [name, f"{np.median(p_values):.3f}", verdict, " ".join(f"{p:.3f}" for p in p_values)]
        )
    return f"{text_table.render(table)}\nThe figures and fit.csv are in {out}"


def _kernels(test: FitTest) -> Figure:
    figure = Figure((7.5, 4), layout="constrained")
    axes, d = figure.subplots(), np.linspace(-6, 6, 601)
    for name, look in style.line_styles(test.kernels).items():
        values = test.kernels[name][0](tf.constant(d)).numpy()
        axes.plot(d, values - values[len(d) // 2], **look)
    axes.set(xlabel="difference d", ylabel="k(d) − k(0)")
    figure.legend(axes.lines, test.kernels, loc="outside right center")
    return figure


def _particles(test: FitTest, fits: dict[str, Fit]) -> Figure:
    figure = Figure((8, 0.8 + 1.5 * len(fits)), layout="constrained")
    ends = [float(test.target.quantile(alpha)) for alpha in (1e-4, 1 - 1e-4)]
    everything = np.concatenate([ends, *(result.particles.ravel() for result in fits.values())])
    x = np.linspace(everything.min(), everything.max(), 601)
    panels = figure.subplots(len(fits), sharex=True, sharey=True, squeeze=False)[:, 0]
    for axes, (name, look) in zip(panels, style.line_styles(fits).items(), strict=True):
        axes.hist(fits[name].particles.ravel(), x[::6], density=True, color=look["color"])
        axes.plot(x, test.target.pdf(x), color="black", linewidth=1)
        axes.set(title=name, ylabel="density")
    panels[-1].set_xlabel("fitted particles of all seeds, and the target (line)")
    return figure


def _p_values(fits: dict[str, Fit]) -> Figure:
    figure = Figure((9, 4), layout="constrained")
    axes = figure.subplots()
    for name, look in style.line_styles(fits).items():
        p_values = fits[name].p_values
        blocks = np.array_split(np.arange(p_values.shape[1]), min(100, p_values.shape[1]))
        low, median, high = np.transpose(
            [np.percentile(p_values[:, b], [25, 50, 75]) for b in blocks]
        )
        steps = [block[-1] + 1 for block in blocks]
        axes.fill_between(steps, low, high, color=look["color"], alpha=0.15, linewidth=0)
        axes.plot(steps, median, **look)
    figure.legend(list(axes.lines), fits, loc="outside right center")
    axes.axhline(SIGNIFICANCE, color="grey", linestyle="--", linewidth=1)
    axes.set(
        xlabel="step",
        ylabel="Anderson-Darling p-value",
        title="Median and quartiles over seeds and nearby steps",
    )
    return figure
