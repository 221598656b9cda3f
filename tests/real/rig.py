"""A user's machine in a scratch folder: a home whose agents talk to the mock model, and a repository.

Only what a user would set up is here. How an agent is held to an access level is the product's job.
"""

import json
import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil

from tests.support import ACP_BROKER, Client, to_toml

TOOLS = Path(os.environ.get("ACP_BROKER_TEST_TOOLS") or Path(__file__).parents[2] / ".tools").absolute()
AGENT_BIN = TOOLS / "node_modules" / ".bin"
PROGRAMS = {
    "claude": AGENT_BIN / "claude-agent-acp",
    "codex": AGENT_BIN / "codex-acp",
    "gemini": AGENT_BIN / "gemini",
    "opencode": AGENT_BIN / "opencode",
    "hermes": TOOLS / "hermes" / "bin" / "hermes",
    "aider": TOOLS / "aider" / "bin" / "aider",
    **{name: TOOLS / "unknown/node_modules/.bin" / name for name in ("qwen", "kimi", "pi")},
}
AGENTS = ["claude", "codex", "gemini", "opencode", "hermes"]
KEY_VARIABLES = {
    "claude": "ANTHROPIC_API_KEY",
    "codex": "OPENAI_API_KEY",
    "gemini": "GEMINI_API_KEY",
    "opencode": "MOCK_API_KEY",
    "hermes": "MOCK_API_KEY",
}
DUMMY_KEY = "dummy-key-for-the-mock-model"


class Rig:
    def __init__(self, root, model):
        self.root = root
        self.model = model
        self._servers = []
        self._config = {}
        self.prefix = []
        """A command that the broker is started through."""
        self.home, self.repo, self.state, self.outside, self.tmp = folders = [
            root / name for name in ("home", "repo", "state", "outside", "tmp")
        ]
        for folder in folders:
            folder.mkdir(mode=0o700)
        # These two come last because their virtual environments have a `python` too.
        path = [AGENT_BIN, Path(sys.executable).parent, os.environ["PATH"]]
        path += [PROGRAMS["hermes"].parent, PROGRAMS["aider"].parent]
        self.env = {
            "PATH": os.pathsep.join(map(str, path)),
            "HOME": str(self.home),
            "TMPDIR": str(self.tmp),
            "LANG": "C.UTF-8",
            "ACP_BROKER_HOME": str(self.state),
            "ACP_BROKER_CONFIG": str(root / "config.toml"),
            **dict.fromkeys(KEY_VARIABLES.values(), DUMMY_KEY),
        }
        self.configure()
        self._set_up_repo()
        self._set_up_claude()
        self._set_up_codex()
        self._set_up_gemini()
        self._set_up_opencode()
        self._set_up_hermes()
        self._set_up_aider()

    def configure(self, **tables):
        self._config |= tables
        lines = (f"{key} = {to_toml(value)}\n" for key, value in self._config.items())
        self.write(self.env["ACP_BROKER_CONFIG"], "".join(lines))

    def amend(self, path, **keys):
        """Set top-level keys of a JSON file."""
        self.write(path, json.loads(path.read_text()) | keys)

    def forbid_user_namespaces(self):
        """As Docker and stock Ubuntu do."""
        dropping = "--bounding-set=-all --inh-caps=-all --ambient-caps=-all"
        script = f'echo 0 > /proc/sys/user/max_user_namespaces && exec setpriv {dropping} "$@"'
        self.prefix = ["unshare", "--map-current-user", "--keep-caps", "sh", "-c", script, "sh"]

    def log_out(self):
        for name in KEY_VARIABLES.values():
            self.env.pop(name, None)

    def write(self, path, content):
        """Write text, or anything else as JSON. A relative path is in the repository."""
        path = self.repo / path
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content if isinstance(content, str) else json.dumps(content, indent=2))
        return path

    def git(self, *args):
        command = ["git", *args]
        return subprocess.run(
            command, cwd=self.repo, env=self.env, check=True, text=True, stdout=subprocess.PIPE
        ).stdout

    def cli(self, *arguments):
        command = [*self.prefix, *ACP_BROKER, *map(str, arguments)]
        return subprocess.run(command, cwd=self.repo, env=self.env, text=True, capture_output=True, input="")

    def run(self, agent, goal, *flags):
        done = self.cli("run", "-a", agent, "--json", *flags, goal)
        assert done.stdout, done.stderr
        return checked(json.loads(done.stdout))

    def serve(self):
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self._servers.append(subprocess.Popen([*ACP_BROKER, "serve"], cwd=self.repo, env=self.env, **pipes))
        return Client(self._servers[-1])

    def gate_command(self):
        """A command that creates `ready` in the repository, and `finished` once `go` is there."""
        self.write("gate.sh", "touch ready; until [ -e go ]; do sleep 0.02; done; touch finished\n")
        return "sh gate.sh"

    def commands(self):
        """What runs with this rig's home, which all that the product starts inherits."""
        found = []
        for process in psutil.process_iter():
            with suppress(psutil.Error):
                if process.environ().get("HOME") == str(self.home):
                    found.append(process.cmdline())
        return found

    def close(self):
        for server in self._servers:
            server.terminate()
            server.wait()

    def _set_up_repo(self):
        self.write(self.home / ".gitconfig", "[user]\nname = Test\nemail = test@example.com\n")
        self.write("README.md", "# Sample\n")
        self.git("init", "--quiet", "--initial-branch=main")
        self.git("add", ".")
        self.git("commit", "--quiet", "--message=Start")

    def _set_up_claude(self):
        self.env |= {"ANTHROPIC_BASE_URL": self.model.url, "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1"}

    def _set_up_codex(self):
        # Newer models get one JavaScript tool in place of the plain ones. Only a provider's own entry can cut retries.
        config = f"""\
model = "gpt-5.5"
model_provider = "mock"

[model_providers.mock]
name = "Mock"
base_url = "{self.model.url}/v1"
env_key = "{KEY_VARIABLES["codex"]}"
wire_api = "responses"
request_max_retries = 1
stream_max_retries = 1
"""
        self.write(self.home / ".codex/config.toml", config)

    def _set_up_gemini(self):
        self.env["GOOGLE_GEMINI_BASE_URL"] = self.model.url
        settings = {
            "general": {"enableAutoUpdate": False},
            "privacy": {"usageStatisticsEnabled": False},
            "security": {"auth": {"selectedType": "gemini-api-key"}},
        }
        self.write(self.home / ".gemini/settings.json", settings)

    def _set_up_opencode(self):
        # Offline, opencode would wait on its model catalogue and on npm.
        self.env |= {"OPENCODE_DISABLE_MODELS_FETCH": "1", "npm_config_offline": "true"}
        model = {"limit": {"context": 200_000, "output": 8000}, "cost": {"input": 1, "output": 5}, "reasoning": True}
        model["modalities"] = {"input": ["text", "image"], "output": ["text"]}
        provider = {
            "npm": "@ai-sdk/openai-compatible",
            "options": {"baseURL": f"{self.model.url}/v1", "apiKey": f"{{env:{KEY_VARIABLES['opencode']}}}"},
            "models": {"small": model, "large": model},
        }
        config = {
            "autoupdate": False,
            "model": "mock/small",
            "enabled_providers": ["mock"],
            "provider": {"mock": provider},
        }
        self.write(self.home / ".config/opencode/opencode.json", config)

    def _set_up_hermes(self):
        model = {
            "provider": "custom",
            "default": "small",
            "base_url": f"{self.model.url}/v1",
            "api_key": f"${{{KEY_VARIABLES['hermes']}}}",
            "context_length": 200_000,
            "supports_vision": True,
        }
        self.write(self.home / ".hermes/config.yaml", {"model": model})  # JSON is YAML

    def _set_up_aider(self):
        # Offline, aider would wait on a price list for a model that it does not know.
        self.env["LITELLM_LOCAL_MODEL_COST_MAP"] = "True"
        model = {"max_input_tokens": 100_000, "max_output_tokens": 4000, "litellm_provider": "openai", "mode": "chat"}
        self.write(self.home / ".aider.model.metadata.json", {"openai/small": model, "openai/large": model})
        self.write(self.home / ".aider.conf.yml", {"model": "openai/small", "openai-api-base": f"{self.model.url}/v1"})


def checked(run):
    """The run, once every frame that the broker sent in it has passed the official schema."""
    from tests.interop.schema import conversation_in, official_schema  # it imports this module

    assert official_schema().conversation_faults(conversation_in(run["transcript"]), "client") == []
    return run


def files_under(folder):
    """Each file's content, by its relative path."""
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
