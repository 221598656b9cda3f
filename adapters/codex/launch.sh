#!/bin/sh
# Starts Codex for codex-acp, which passes it no options. Only its own command line can define a permission profile.
private=${0%/*}
package=$ACP_BROKER_CODEX_ADAPTER
while [ -n "$package" ] && [ ! -f "$package/node_modules/@openai/codex/bin/codex.js" ]; do package=${package%/*}; done
run() {
  how=$1; shift
  [ -z "$package" ] || set -- "$package/node_modules/@openai/codex/bin/codex.js" "$@"
  $how "$([ -n "$package" ] && echo "$ACP_BROKER_CODEX_NODE" || echo codex)" "$@"
}

# A key from the environment must not be saved as the user's login.
if [ -n "$CODEX_API_KEY$OPENAI_API_KEY" ] && ! run command login status >/dev/null 2>&1 </dev/null; then
  set -- "$@" -c 'cli_auth_credentials_store="ephemeral"'
fi

# The child gets the task's MCP servers and none of the user's.
home=${CODEX_HOME:-$HOME/.codex}
if grep -qs mcp_servers "$home/config.toml"; then
  for name in $(cd / && run command mcp list --json 2>/dev/null </dev/null | sed -n 's/^    "name": "\(.*\)",$/\1/p'); do
    set -- "$@" -c "mcp_servers.$name.enabled=false"
  done
fi

[ -f "$private/profile.toml" ] || run exec "$@"

# An allow rule lifts the sandbox unasked, and no option ignores rules. So show Codex a home with only those that forbid.
if [ -f "$private/forbidden.rules" ] || [ -n "$(ls "$home/rules" 2>/dev/null)" ]; then
  view=$private/home
  mkdir -p "$view/rules" "$home/sessions" "$home/thread-writer-locks"
  [ ! -f "$private/forbidden.rules" ] || cp "$private/forbidden.rules" "$view/rules/"
  for entry in "$home"/* "$home"/.[!.]*; do
    case ${entry##*/} in tmp | .tmp | *.sqlite*) continue ;; esac
    [ ! -e "$entry" ] || [ -e "$view/${entry##*/}" ] || ln -s "$entry" "$view/"
  done
  export CODEX_HOME="$view" CODEX_SQLITE_HOME="${CODEX_SQLITE_HOME:-$home}"
fi

run exec "$@" -c 'approval_policy="on-request"' -c 'approvals_reviewer="user"' -c 'default_permissions="acp-broker"' \
  -c "$(cat "$private/profile.toml")"
