"""Machines with continuous wear, words, idle features and early ends, played many at a time."""

import numpy as np
import pandas as pd

MONTHS, SITES = 24, np.array(["north", "south", "harbour"])


def played(choose, episodes, seed):
    """A row for each step. `choose(table, rng)` gives 'run', 'ease' or 'service' for each row."""
    rng, tables = np.random.default_rng(seed), []
    machines, wear = np.arange(episodes), rng.uniform(0, 0.5, episodes)
    sites = rng.choice(SITES, episodes)
    for month in range(MONTHS):
        count = len(machines)
        table = pd.DataFrame({"episode": machines, "step": month, "wear": wear, "site": sites})
        table[["heat", "price", "noise"]] = rng.normal([20, 1000, 0], [5, 300, 1], (count, 3))
        table["action"] = actions = choose(table, rng)
        load = np.select([actions == "run", actions == "ease"], [1, 0.4])
        fails = rng.random(count) < 0.03 * load**2 * wear**2 * (1 + 2 * (sites == "harbour"))
        pay = np.where(load > 0, (0.6 + 0.4 * load) * table.price, -400)
        table["reward"], table["done"] = np.where(fails, -15000, pay), fails | (month == MONTHS - 1)
        wear = np.where(load > 0, wear + load * rng.gamma(4, 0.04, count), 0)
        machines, wear, sites = machines[~fails], wear[~fails], sites[~fails]
        tables.append(table)
    return pd.concat(tables, ignore_index=True)


def habit(table, rng):
    due = table.wear + rng.normal(0, 0.25, len(table)) > 1
    return np.where(due, "service", np.where(rng.random(len(table)) < 0.6, "run", "ease"))


def careful(row):
    gently = row["site"] == "harbour" or row["wear"] > 0.5
    return "service" if row["wear"] > 0.8 else "ease" if gently else "run"


def by_rule(rule):
    """For `played`."""
    return lambda table, _: np.array(list(map(rule, table[["wear", "site"]].to_dict("records"))))


def totals(choose, episodes, seed):
    return played(choose, episodes, seed).groupby("episode").reward.sum().to_numpy()
