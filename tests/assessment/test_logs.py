"""Reading logs: every form gives the same episodes, and nothing is dropped in silence."""

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest

from dopamine_gm.errors import ConfigError
from dopamine_gm.logs import columns, episodes
from tests import fleet, press

FLEET = (
    fleet.played(fleet.habit, 80, 0).sort_values(["episode", "step"], ignore_index=True).round(4)
)
PRESS = press.logs(60, 0)


def steps_of(log):
    """Each episode's rows, in no order of episodes."""
    cells = [each.as_list() for each in (*log.observations.values(), log.actions)]
    rows = list(zip(*cells, log.rewards.tolist(), log.ends.tolist(), strict=True))
    return sorted(rows[first : last + 1] for first, last in zip(log.firsts, log.lasts, strict=True))


def saved(table, folder, **options):
    table.to_csv(path := folder / "logs.csv", **{"index": False} | options)
    return path


def as_a_spreadsheet(table, folder):
    path = saved(
        table.rename(columns=str.upper), folder, sep=";", decimal=",", lineterminator="\r\n"
    )
    path.write_text(f"Our machines\n\n{path.read_text()};;\n", "utf-8-sig")
    return path


def as_parquet(table, folder):
    table.to_parquet(folder / "logs.parquet")
    return folder / "logs.parquet"


def in_mixed_case(table, folder):
    shouts = np.arange(len(table)) % 7 == 0
    return saved(table.assign(action=table.action.mask(shouts, table.action.str.upper())), folder)


FORMS = {
    "frame": lambda table, _: table,
    "indexed": lambda table, _: table.set_index(["episode", "step"]),
    "no step": lambda table, _: table.sort_values("step", kind="stable").drop(columns="step"),
    "from 1": lambda table, _: table.assign(
        step=table.step + 1, episode="m" + table.episode.map(str)
    ),
    "shuffled": lambda table, folder: saved(
        table.sample(frac=1, random_state=0), folder, index=True
    ),
    "spreadsheet": as_a_spreadsheet,
    "parquet": as_parquet,
    "mixed case": in_mixed_case,
}


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_tables_own_episodes(tmp_path, form):
    by_episode = FLEET.groupby("episode")[list(FLEET.columns[2:])]
    expected = sorted(list(rows.itertuples(False, None)) for _, rows in by_episode)
    assert steps_of(episodes.read(FORMS[form](FLEET, tmp_path))) == expected


def test_other_titles_a_chosen_observation_and_flags(tmp_path):
    table = FLEET.rename(columns={"episode": "Machine no", "reward": "profit"})
    path = saved(table.assign(reward=1, wet=table.site == "harbour"), tmp_path)
    log = episodes.read(path, ["WET", "wear"], {"episode": "machine_no", "reward": "Profit"})
    assert list(log.observations) == ["wet", "wear"]
    assert log.observations["wet"].as_list() == list(table.site == "harbour")
    np.testing.assert_allclose(log.totals, FLEET.groupby("episode").reward.sum())


def with_cell(row, column, value):
    table = PRESS.astype({column: object})
    table.loc[row, column] = value
    return table


@pytest.mark.parametrize("is_a_file", [True, False])
@pytest.mark.parametrize(
    ("table", "row", "message"),
    [
        (with_cell(70, "reward", None), 70, "the reward is missing"),
        (with_cell(70, "wear", None), 70, "the wear is missing"),
        (with_cell(70, "episode", None), 70, "the episode is (missing|empty)"),
        (with_cell(70, "wear", "3o"), 70, "the wear '3o' is not a"),
        (with_cell(70, "reward", np.inf), 70, "the reward '?inf'? is not a"),
        (with_cell(70, "step", 17), 70, "the step is 17, where 18 should come next"),
        (PRESS.drop(70), 70, "the step is 19, where 18 should"),
        (PRESS.drop(52), 52, "the step is 1, where 0 should"),
        (PRESS[:-10], 3109, "this episode stops after 42 steps, while most have 52"),
        (PRESS.assign(done=PRESS.step == 9), 9, "done is set, and yet the episode goes on"),
        (PRESS.assign(done=PRESS.step // 50 * 2), 50, "done must be 0 or 1"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_fault_is_refused_with_its_line(tmp_path, is_a_file, table, row, message):
    logs = saved(table, tmp_path) if is_a_file else table.reset_index(drop=True)
    with pytest.raises(
        ConfigError, match=f"{f'line {row + 2}' if is_a_file else f'row {row}'}: {message}"
    ):
        episodes.read(logs)


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (
            PRESS.drop(columns="reward"),
            {},
            "no column 'reward'. Its columns are episode, step, wear",
        ),
        (PRESS, {"observation": ["age"]}, "no column 'age'. Its columns are episode, step, wear"),
        (PRESS, {"observation": ["reward"]}, "cannot see reward"),
        (PRESS, {"columns": {"epsiode": "x"}}, "Did you mean 'episode'"),
        (PRESS.assign(load=PRESS.step.map("{} kg".format)), {}, "load has numbers with a unit"),
        (PRESS[:520], {}, "has 10 episodes"),
        (PRESS[:0], {}, "has 0 episodes"),
        (PRESS.assign(action=np.arange(3120) / 7), {}, "3,120 different values"),
        (PRESS.assign(note=[f"n{i}" for i in range(3120)]), {}, "name the other columns"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals(tmp_path, table, options, message):
    for logs in (table, saved(table, tmp_path)):
        with pytest.raises(ConfigError, match=message):
            episodes.read(logs, **options)


def test_too_many_rows_are_refused_before_any_is_parsed(tmp_path):
    (tmp_path / "huge.csv").write_text("no header\n" + "\n" * (columns.MAX_ROWS + 1))
    with pytest.raises(ConfigError, match="The limits are 20,000,000 rows"):
        episodes.read(tmp_path / "huge.csv")


def test_which_episodes_count_as_whole():
    short = PRESS[(PRESS.episode > 1) | (PRESS.step < 30)]
    stops = short.step == np.where(short.episode > 1, 51, 29)

    def cut_off(table, **options):
        return np.flatnonzero(~episodes.read(table, **options).is_whole).tolist()

    assert cut_off(short, complete=True) == cut_off(short.assign(done=stops)) == []
    assert cut_off(short.assign(terminated=stops & (short.episode == 0))) == [1]
    assert cut_off(short.assign(truncated=stops)) == [0, 1]
    uneven = PRESS[PRESS.step <= PRESS.episode % 30]
    assert (
        cut_off(uneven)
        == cut_off(uneven.assign(truncated=uneven.step == uneven.episode % 30))
        == []
    )


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_minari_data_set(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    import minari
    from minari.data_collector import EpisodeBuffer

    task, buffers, rows = gym.make("Blackjack-v1"), [], []
    for number in range(60):
        seen, ended, steps = [task.reset(seed=number)[0]], False, []
        while not ended:
            after, reward, ended, *_ = task.step(action := int(seen[-1][0] < 17))
            rows.append((number, *seen[-1], action, reward, ended))
            steps.append((action, reward, ended, False))
            seen.append(after)
        parts = tuple(map(list, zip(*seen, strict=True)))
        buffers.append(
            EpisodeBuffer(number, None, None, parts, *map(list, zip(*steps, strict=True)))
        )
    data = minari.create_dataset_from_buffers("cards-v0", buffers, task)
    titles = ["episode", *(f"observation_{i}" for i in range(3)), "action", "reward", "done"]
    expected = episodes.read(pd.DataFrame(rows, columns=titles))
    for logs in (data, tmp_path / "cards-v0"):
        assert list((log := episodes.read(logs)).observations) == titles[1:4]
        assert steps_of(log) == steps_of(expected)
