import json
import os
import pickle

import numpy as np
import pytest

from dopamine_gm.errors import ConfigError
from dopamine_gm.reports.readers import read_sources

CLEAN = """method,game,seed,iteration,score
A,Pong,1,0,-20.5
A,Pong,1,1,1234.25
A,Pong,2,0,3
B b,SpaceInvaders,1,0,7.125
"""
EXPECTED = [
    ("A", "Pong", [-20.5, 1234.25]),
    ("A", "Pong", [3]),
    ("B b", "SpaceInvaders", [7.125]),
]


def read(*sources, returns="eval"):
    return read_sources(list(map(str, sources)), returns, [])


def curves(runs):
    return [(run.method, run.game, list(run.scores)) for run in runs]


def saved(tmp_path, text, name="scores.csv"):
    (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
    return tmp_path / name


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", ";").replace(".", ","),
        CLEAN.replace(",", ";").replace(".", ",").replace("1234", "1.234"),
        CLEAN.replace("1234.25", '"1,234.25"').replace("-", "−"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        CLEAN.replace("\n", "\n\n,,,,\n"),
        CLEAN.replace("\n", ",,\n"),
        'sep=,\nMy "results, 2026\n\n' + CLEAN,
        CLEAN.replace("method,game", "Method,GAME").replace("A,Pong,1,1", "a,PONG,1.0,1"),
        CLEAN.replace("SpaceInvaders", "space_invaders"),
        CLEAN + CLEAN.splitlines()[0],
        "\n".join(",".join(line.split(",")[::-1]) for line in CLEAN.splitlines()),
    ],
)
def test_a_csv_as_people_save_it(text, tmp_path):
    assert curves(read(saved(tmp_path, text))) == EXPECTED


BOTH_RETURNS = """method,game,seed,iteration,score,Returns,sticky_actions
A,Pong,1,0,1,train,TRUE
A,Pong,1,0,2,Evaluation,TRUE
B,Pong,1,0,3,train,no
C,Pong,1,0,4,12.5,
"""


@pytest.mark.parametrize("column", ["sticky_actions", "Sticky Actions", "sticky-actions"])
@pytest.mark.parametrize(("returns", "score"), [("train", 1), ("eval", 2)])
def test_a_csv_states_protocols_and_may_hold_both_kinds_of_return(returns, score, column, tmp_path):
    runs = read(saved(tmp_path, BOTH_RETURNS.replace("sticky_actions", column)), returns=returns)
    assert [(list(run.scores), run.protocol) for run in runs] == [
        ([score], {"returns": returns, "sticky_actions": True}),
        ([3], {"returns": "train", "sticky_actions": False}),
        ([4], {}),
    ]


def test_a_run_that_names_the_returns_of_only_some_rows_is_refused(tmp_path):
    with pytest.raises(ConfigError, match="line 6: write train or eval"):
        read(saved(tmp_path, BOTH_RETURNS + "B,Pong,1,1,5,,no"))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (CLEAN.encode("utf-16"), "not UTF-8"),
        (CLEAN.replace("score", "reward"), "no header with the columns"),
        (CLEAN.replace("seed", "repeat"), "one column named 'seed'"),
        (CLEAN.replace("7.125", "high"), "line 5: the score 'high' is not a number"),
        (CLEAN.replace("7.125", "7,125"), "line 5, has more cells"),
        ("method;game;seed;iteration;score\nA;Pong;1;0;1,234", "line 2.*could be 1234 or 1.234"),
        (CLEAN + "A,pong,2,0,4", "line 6: it repeats .* line 4"),
        (CLEAN.replace("B b", ""), "line 5: the method is empty"),
        (CLEAN.splitlines()[0], "No scores in"),
    ],
)
def test_a_csv_that_cannot_be_read_names_the_cause(text, message, tmp_path):
    with pytest.raises(ConfigError, match=message):
        read(saved(tmp_path, text))


def test_an_accent_typed_in_two_ways_is_one_name(tmp_path):
    text = CLEAN.replace("A,", "Crame\u0301r,", 1).replace("A,", "Cram\u00e9r,")
    assert curves(read(saved(tmp_path, text)))[0] == ("Cram\u00e9r", "Pong", [-20.5, 1234.25])


@pytest.mark.parametrize("interleaved", [False, True])
def test_both_dopamine_orders_give_five_runs(interleaved, tmp_path):
    cells = [(run, iteration) for run in range(5) for iteration in range(3)]
    cells.sort(key=lambda cell: cell[interleaved])
    records = [
        {"Iteration": i, "Value": 10 * run + i, "Agent": agent}
        for agent in "XY"
        for run, i in cells
    ]
    runs = read(saved(tmp_path, json.dumps(records), "ms_pacman_CNN.json"))
    expected = [[10 * run, 10 * run + 1, 10 * run + 2] for run in range(5)]
    assert curves(runs) == [(agent, "MsPacman", scores) for agent in "XY" for scores in expected]
    assert list(runs[0].frames) == [1e6, 2e6, 3e6]


def test_the_mmdrl_layout(tmp_path):
    saved(tmp_path, "BankHeist,1,2\nBankHeist,1,2\n", "mmdqn_eval_episode_return.csv")
    saved(tmp_path, "bank_heist, 5, 6, 7\n", "qr_eval_episode_return.csv")
    saved(tmp_path, "bank_heist, nan, 8, 9\n", "qr_train_episode_return.csv")
    saved(tmp_path, "BankHeist,753.1\r\n", "human_eval_episode_return.csv")
    twins = [("MMDQN (RBF)", "BankHeist", [1, 2])] * 2
    assert curves(read(tmp_path)) == [*twins, ("QR-DQN", "BankHeist", [5, 6, 7])]
    train = read(tmp_path, returns="train")
    assert curves(train) == [*twins, ("QR-DQN", "BankHeist", [8, 9])]
    assert [list(run.frames) for run in train] == [[1e6, 2e6]] * 3
    assert [run.protocol["returns"] for run in train] == ["eval", "eval", "train"]


def test_the_multiquadric_layout(tmp_path):
    text = 'game,method,score\nQbert,MQ(h=1),"Float32[0.5, 1.5f6]"\n'
    text += 'Qbert,MQ(h=1),"Float32[2.0, 3.0]"\n'
    runs = read(saved(tmp_path, text))
    assert curves(runs) == [("MQ(h=1)", "Qbert", [0.5, 1.5e6]), ("MQ(h=1)", "Qbert", [2, 3])]


def stock_run(folder, log, protocol=pickle.HIGHEST_PROTOCOL):
    (folder / "logs").mkdir(parents=True)
    (folder / "logs/log_9").write_bytes(b"an older log")
    (folder / "logs/log_10").write_bytes(pickle.dumps(log, protocol))


@pytest.mark.parametrize("protocol", [2, 5])
def test_stock_folders_are_named_by_their_paths(protocol, tmp_path):
    record = {
        "train_episode_lengths": [10, np.int64(15)],
        "train_episode_returns": [np.float64(1), np.float32(2)],
        "eval_average_return": [0.0],
    }
    for seed in (1, 2):
        stock_run(
            tmp_path / f"dqn/space_invaders/seed_{seed}",
            {"iteration_0": record, "iteration_1": record},
            protocol,
        )
    runs = read(tmp_path / "dqn")
    assert curves(runs) == [("dqn", "SpaceInvaders", [1.5, 1.5])] * 2
    assert (list(runs[0].frames), runs[0].protocol) == ([100, 200], {"returns": "train"})


def test_a_pickled_log_cannot_run_code(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    stock_run(tmp_path / "run", {"iteration_0": MakesAFolder()})
    with pytest.raises(ConfigError, match=r"asks to run \w+.mkdir"):
        read(tmp_path / "run")
    assert not (tmp_path / "made").exists()


def test_names_and_repeated_sources(tmp_path):
    both = saved(tmp_path, CLEAN, "h=1.csv")
    one = saved(tmp_path, CLEAN.replace("B b", "A"), "one.csv")
    assert curves(read(both, both, tmp_path / "../" / tmp_path.name / both.name)) == EXPECTED
    methods = [run.method for run in read(f"old={both}", f"=1+1={one}")]
    assert methods == ["old: A", "old: A", "old: B b", *["=1+1"] * 3]
    with pytest.raises(ConfigError, match="no file or folder 'missing'"):
        read("name=missing")


def test_one_name_from_two_kinds_of_source_is_two_methods(tmp_path):
    saved(tmp_path, "qbert, 5, 6\n", "qr_eval_episode_return.csv")
    saved(tmp_path, json.dumps([{"Iteration": 0, "Value": 1, "Agent": "QR-DQN"}]), "qbert.json")
    assert {run.method for run in read(tmp_path)} == {"QR-DQN [mmdrl]", "QR-DQN [Dopamine]"}
