# The pinned programs that tests and benchmarks run beside the broker. Sourced after venv.sh.

NODE=node@24.24.0
ACPX=acpx@0.19.1
SRT=@anthropic-ai/sandbox-runtime@0.0.84
RELEASE=ccd1867
WARMTREE=warmtree==0.9.0
NPM_TOOLS="$NODE $ACPX
    @agentclientprotocol/claude-agent-acp@0.117.1
    @agentclientprotocol/codex-acp@2.14.1
    @agentclientprotocol/sdk@2.14.0
    @google/gemini-cli@0.72.0
    opencode-ai@1.19.5"
# Agents whose adapters say no more than how to start them.
UNKNOWN_AGENTS="@qwen-code/qwen-code@0.24.4 @moonshot-ai/kimi-code@2.11.1 pi-acp@0.0.34 @earendil-works/pi-coding-agent@1.11.0"
HERMES="hermes-agent[acp,mcp]==0.19.0"
AIDER="aider-chat==0.86.2"
TEMPORAL=temporalio-cli=1.7.0
CONDA_PYTHON="python=3.14.8=*_cp314" # not the free-threaded build
UV=uv==0.14.0
GO=go-nocgo=1.26.3
RUST=rust=1.96.0

# The real projects that agents mend, and what their own tests need.
PYTHON_PROJECT=click==8.3.1
PYTHON_PROJECT_NEEDS="pip==25.3 flit_core==3.12.0
    pytest==8.4.2 iniconfig==2.1.0 packaging==25.0 pluggy==1.6.0 pygments==2.19.2"
NODE_PROJECT=minimist@1.2.8
NODE_PROJECT_NEEDS=tape@5.9.0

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

# python_project FOLDER: the sdist, and the wheels that install it with no network.
python_project() {
    stamp="$PYTHON_PROJECT $PYTHON_PROJECT_NEEDS"
    is_set_up "$1" "$stamp" && return
    say "Fetching into $1: $stamp"
    rm -rf "$1"
    download=".venv/bin/python -m pip download --quiet --disable-pip-version-check --no-deps"
    # shellcheck disable=SC2086
    $download --dest "$1" --no-binary "${PYTHON_PROJECT%%=*}" "$PYTHON_PROJECT" >&2 &&
        $download --dest "$1/wheels" --only-binary :all: $PYTHON_PROJECT_NEEDS >&2 &&
        echo "$stamp" >"$1/.stamp"
}

# node_project FOLDER: the tarball, and a node_modules with its test runner.
node_project() {
    npm_tools "$1" "$NODE_PROJECT_NEEDS" || return
    is_set_up "$1" "$NODE_PROJECT" && return
    rm -f "$1"/*.tgz
    (cd "$1" && npm pack --loglevel=error "$NODE_PROJECT" >&2) && echo "$NODE_PROJECT" >"$1/.stamp"
}
