#!/usr/bin/env bash
# Runs the tests, in several processes because compilation dominates their time. Arguments are passed to pytest.
source "$(dirname "$0")/setup.sh"
cd "$root"
exec python -m pytest --numprocesses auto --maxprocesses 4 --dist loadfile "$@"
