# Sourced by the other scripts: installs the project in .venv, once, and activates it.
set -euo pipefail
root="$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)"
python_version="$(tr -d '[:space:]' < "$root/.python-version")"

# Prints the path of an interpreter of $python_version. Each candidate is run, because a version manager's shim can
# be on the PATH without its interpreter.
find_python() {
  local candidate
  while read -r candidate; do
    (cd "$root" && "$candidate" -c "
import sys
print(sys.executable) if '%d.%d' % sys.version_info[:2] == '$python_version' else sys.exit(1)
" </dev/null 2>/dev/null) && return
  done < <(type -ap "python$python_version" python3 python || true; uv python find --system "$python_version" 2>/dev/null || true)
  cat >&2 <<MESSAGE
kg-complete needs Python $python_version (see .python-version), and the PATH has none. Install it with one of:
  uv python install $python_version
  pyenv install $python_version
  brew install python@$python_version
  an installer from https://www.python.org/downloads/
Then run this command again. To use an interpreter that is not on the PATH, set PYTHON to its path.
MESSAGE
  return 1
}

dependency_checksum="$(cat "$root/.python-version" "$root/pyproject.toml" "$root/requirements.txt" | cksum)"
if [ "$(cat "$root/.venv/installed" 2>/dev/null)" != "$dependency_checksum" ] || [ ! -x "$root/.venv/bin/python" ]; then
  python="${PYTHON:-$(find_python)}"
  echo "Installing kg-complete in $root/.venv" >&2
  # venv keeps the interpreter of an existing environment, so an environment of another version is cleared.
  if [ "$("$root/.venv/bin/python" --version 2>/dev/null)" != "$("$python" --version)" ]; then
    "$python" -m venv --clear "$root/.venv"
  fi
  "$root/.venv/bin/python" -m pip install --quiet --disable-pip-version-check --editable "$root[dev]" >&2
  echo "$dependency_checksum" > "$root/.venv/installed"
fi
export PATH="$root/.venv/bin:$PATH"
