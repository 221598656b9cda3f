# Virtual environments for the scripts. Sourced, from the root of the checkout.

# Without byte code, every start of an editable install compiles its source again.
unset PYTHONDONTWRITEBYTECODE

say() {
    echo "$*" >&2
}

die() {
    say "$*"
    exit 1
}

# find_python [NEWEST_MINOR]: print the name of a Python 3.11 or newer.
find_python() {
    for candidate in python3 python3.14 python3.13 python3.12 python3.11 python; do
        if "$candidate" -c "import sys; sys.exit(not (3, 11) <= sys.version_info[:2] <= (3, ${1:-99}))" 2>/dev/null; then
            echo "$candidate"
            return
        fi
    done
    return 1
}

# is_set_up FOLDER STAMP. A stamp is written last, so a set-up that was cut short is done again.
is_set_up() {
    [ "$(cat "$1/.stamp" 2>/dev/null)" = "$2" ]
}

# make_venv PYTHON FOLDER PIP_ARGUMENT...
make_venv() {
    "$1" -m venv --clear "$2" || return
    pip_python=$2/bin/python
    shift 2
    "$pip_python" -m pip install --quiet --disable-pip-version-check "$@" >&2
}

# project_venv FOLDER PIP_ARGUMENT...: the project, at the pinned versions of its dependencies.
project_venv() {
    python=$(find_python) || die "Python 3.11 or newer is needed, and none is on PATH."
    say "Setting up $1"
    make_venv "$python" "$@" --constraint constraints.txt || die "Could not set up $1."
}

# A virtual environment holds absolute paths, so it does not survive a move of the checkout.
project_stamp() {
    echo "$(cat pyproject.toml constraints.txt | cksum) $(pwd -P)"
}

# ensure_venv run|dev: .venv, with the run-time dependencies or with those for development too.
ensure_venv() {
    stamp=$(project_stamp)
    if [ -x .venv/bin/python ] && { is_set_up .venv "dev $stamp" || is_set_up .venv "$1 $stamp"; }; then
        return
    fi
    case $1 in
    run) project_venv .venv --editable . ;;
    dev) project_venv .venv --editable ".[dev]" ;;
    esac
    echo "$1 $stamp" >.venv/.stamp
}
