"""Runs the checks, and says what they found as it goes."""

from collections.abc import Callable, Sequence
from typing import Any

import jax

import dopamine_gm.plugin  # noqa: F401 (registers the agents)
from dopamine_gm.doctor import speeds, updates
from dopamine_gm.machine import cpu, nvidia
from dopamine_gm.networks import devices
from dopamine_gm.output import text_table
from dopamine_gm.runs import record


def examine(say: Callable[[str], None]) -> dict[str, Any]:
    """Findings ready for JSON. `passed` is false if any update was wrong or failed."""
    libraries = _libraries()
    machine = {"cores": len(cpu.cores()), "onednn": devices.uses_onednn()}
    for name, found in libraries.items():
        say(f"{name} uses {found['device']}. {found['remedy'] or ''}".strip())
    say(f"CPU cores: {machine['cores']}. oneDNN is {'on' if machine['onednn'] else 'off'}.")
    on_gpu = libraries["TensorFlow"]["remedy"] is None

    say("\nOne update for each metric, against float64 on the CPU:")
    checks = list(updates.check_all(on_gpu))
    say(_describe_checks(checks))
    passed = all(each["passed"] for each in checks)
    timings = []
    if passed:
        say("\nSteps a second on Asterix, and the hours for 200 million frames with evaluation:")
        timings = list(speeds.time_all(on_gpu))
        say(_describe_timings(timings))
    say(
        "\nEvery update is right."
        if passed
        else "\nDo not train on this device. Report this, with the output of doctor --json."
    )
    found = {"libraries": libraries, "updates": checks, "speeds": timings, "passed": passed}
    return record.software() | machine | found


def _libraries() -> dict[str, dict[str, Any]]:
    devices.share_gpu_with_jax()
    seen = {
        "TensorFlow": devices.describe(devices.select(None)),
        "JAX": devices.describe_jax(jax.devices()[0]),
    }
    return {
        name: {"device": each, "remedy": None if "GPU" in each else nvidia.why_unusable(name)}
        for name, each in seen.items()
    }


def _describe_checks(checks: Sequence[dict[str, Any]]) -> str:
    rows = [["update", "precision", "error", "verdict"]]
    for each in checks:
        error = "-" if each["error"] is None else f"{each['error']:.0e}"
        verdict = "right" if each["passed"] else "FAILED" if "failure" in each else "WRONG"
        rows.append([each["update"], each["precision"], error, verdict])
    failures = dict.fromkeys(each["failure"] for each in checks if "failure" in each)
    return "\n".join([text_table.render(rows), *failures])


def _describe_timings(timings: Sequence[dict[str, Any]]) -> str:
    columns = {
        "method": "{method}",
        "num_envs": "{num_envs}",
        "training": "{train_rate:,.0f}",
        "to QR-DQN": "{to_qr_dqn:.2f}",
        "evaluation": "{eval_rate:,.0f}",
        "hours": "{hours:,.0f}",
    }
    rows = ([cell.format(**each) for cell in columns.values()] for each in timings)
    return text_table.render([list(columns), *rows])
