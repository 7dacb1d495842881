#!/usr/bin/env bash
# Installs dopamine-gm into .venv on first use, then runs it. It works from any directory.
set -euo pipefail

usage="Usage: ./run.sh [COMMAND]
  (none)        train for a few minutes on Atari and MinAtar, and write a learning curve and a video
  train ARGS    Dopamine's train command: --base_dir D --gin_files F [--gin_bindings B]
  test [ARGS]   the quick tests; --slow runs them all, and other ARGS go to pytest
  setup         only install
  sweep, status, report, evaluate, assess, watch, export, doctor, fit, contraction: as dopamine-gm
Set PYTHON to choose the interpreter, and GPU=1 to install the CUDA builds."

root=$(dirname "$(readlink -f "${BASH_SOURCE[0]}")")
venv=$root/.venv
python=$venv/bin/python
version=$(<"$root/.python-version")
export TF_CPP_MIN_LOG_LEVEL=${TF_CPP_MIN_LOG_LEVEL:-3}

fail() {
  echo "Error: $*" >&2
  exit 1
}

has_the_version() {
  [[ $("$1" --version 2>/dev/null) == "Python $version."* ]]
}

find_python() {
  local candidates=("python$version" python3) candidate
  [[ -z ${PYTHON:-} ]] || candidates=("$PYTHON")
  for candidate in "${candidates[@]}"; do
    if has_the_version "$candidate"; then
      echo "$candidate"
      return
    fi
  done
  fail "dopamine-gm needs Python $version, and did not find it as ${candidates[0]}." \
    "Install it (with apt, conda or pyenv) and run PYTHON=/path/to/python$version ./run.sh"
}

install() {
  local stamp extras=dev,multi-objective interpreter
  if [[ -n ${GPU:-} ]] || grep -qs ',gpu ' "$venv/.installed"; then
    extras+=,gpu
  fi
  stamp="$root $extras $(cat "$root/setup.py" "$root/constraints.txt" | cksum)"
  if [[ -x $python && $(cat "$venv/.installed" 2>/dev/null) == "$stamp" ]]; then
    return
  fi

  if ! has_the_version "$python" || ! "$python" -m pip --version >/dev/null 2>&1; then
    interpreter=$(find_python)
    "$interpreter" -m venv --clear "$venv" ||
      fail "could not make $venv. On Debian or Ubuntu, run: apt install python3-venv"
  fi
  echo "Installing into $venv. This takes a few minutes." >&2
  local pip=("$python" -m pip install --disable-pip-version-check -c "$root/constraints.txt")
  {
    # setup.py says why Dopamine is installed apart.
    "${pip[@]}" -e "${root}[$extras]" && "${pip[@]}" --no-deps dopamine-rl
  } >"$venv/install.log" 2>&1 || {
    tail -n 20 "$venv/install.log" >&2
    fail "the install failed. The whole log is $venv/install.log"
  }
  echo "$stamp" >"$venv/.installed"
}

start() {
  exec "$python" -m "$@"
}

train() {
  start dopamine_gm.output.quietly dopamine.discrete_domains.train --gin_files gin_configs/plugin.gin "$@"
}

demo() {
  local out=$root/runs/first
  echo "== GM-DQN on Atari Asterix: this shows that the emulator works, and is too short to learn"
  (train --base_dir "$out/asterix" \
    --gin_files gin_configs/atari/gm_dqn.gin \
    --gin_bindings 'replay_capacity = 10000' \
    --gin_bindings 'min_replay_history = 1000' \
    --gin_bindings 'Runner.num_iterations = 2' \
    --gin_bindings 'Runner.training_steps = 1000' \
    --gin_bindings 'Runner.evaluation_steps = 300')
  printf '\n== Fast GM-DQN on MinAtar Breakout, with two seeds\n'
  (start dopamine_gm sweep gin_configs/sweeps/demo.gin --base_dir "$out/minatar" --jobs 2)
  printf '\n== Its learning curve, and a video of its return distributions\n'
  (start dopamine_gm report "$out/minatar" --out "$out/report")
  (start dopamine_gm watch "$out/minatar/gm_dqn_fast/breakout/seed_0" --out "$out/play.mp4" --steps 300)
  echo "Open $out/report/report.html and $out/play.mp4"
}

command=${1:-}
case $command in
  -h | --help | help) echo "$usage" ;;
  '') install; demo ;;
  setup) install; echo "Ready. For the dopamine-gm command, run: source $venv/bin/activate" ;;
  train) install; train "${@:2}" ;;
  test) install; cd "$root"; exec "$python" -m pytest -n 2 --dist worksteal "${@:2}" ;;
  sweep | status | report | evaluate | assess | watch | export | doctor | fit | contraction)
    # With -P, no file in the current directory can take a library's place.
    install; exec "$python" -P -m dopamine_gm "$@"
    ;;
  *) fail "there is no command '$command'."$'\n'"$usage" ;;
esac
