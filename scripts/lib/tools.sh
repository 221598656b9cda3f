# The pinned programs that tests and benchmarks run beside the broker. Sourced after venv.sh.

NODE=node@24.24.0
ACPX=acpx@0.19.1
NPM_TOOLS="$NODE $ACPX
    @agentclientprotocol/claude-agent-acp@0.117.1
    @agentclientprotocol/codex-acp@2.14.1
    @agentclientprotocol/sdk@2.14.0
    @google/gemini-cli@0.72.0
    opencode-ai@1.19.5"
HERMES="hermes-agent[acp,mcp]==0.19.0"
AIDER="aider-chat==0.86.2"
TEMPORAL=temporalio-cli=1.7.0
CONDA_PYTHON="python=3.14.8=*_cp314" # not the free-threaded build

# npm_tools FOLDER PACKAGE...
npm_tools() {
    folder=$1
    shift
    is_set_up "$folder/node_modules" "$*" && return
    command -v npm >/dev/null || {
        say "npm is not on PATH."
        return 1
    }
    say "Installing into $folder: $*"
    mkdir -p "$folder"
    rm -rf "$folder/node_modules"
    # These two put their binary in place with an install script.
    echo '{"private": true, "allowScripts": {"node": true, "opencode-ai": true}}' >"$folder/package.json"
    (cd "$folder" && npm install --save-exact --no-package-lock --no-audit --no-fund --loglevel=error "$@" >&2) || return
    echo "$*" >"$folder/node_modules/.stamp"
}

# python_tool FOLDER REQUIREMENT NEWEST_MINOR
python_tool() {
    stamp="$2 $(pwd -P)"
    [ -x "$1/bin/python" ] && is_set_up "$1" "$stamp" && return
    python=$(find_python "$3") || {
        say "$2 needs a Python from 3.11 to 3.$3, and none is on PATH."
        return 1
    }
    say "Installing into $1: $2"
    make_venv "$python" "$1" "$2" && echo "$stamp" >"$1/.stamp"
}

# conda_tool FOLDER PACKAGE
conda_tool() {
    is_set_up "$1" "$2" && return
    command -v micromamba >/dev/null || {
        say "micromamba is not on PATH."
        return 1
    }
    say "Installing into $1: $2"
    rm -rf "$1"
    micromamba create --quiet --yes --prefix "$PWD/$1" --override-channels --channel conda-forge "$2" >&2 &&
        echo "$2" >"$1/.stamp"
}
