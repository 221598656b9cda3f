"""Where things are kept on this machine."""

import os
from pathlib import Path

_APPLICATION = "acp-broker"


def state_folder() -> Path:
    if chosen := os.environ.get("ACP_BROKER_HOME"):
        return Path(os.path.expanduser(chosen)).absolute()
    import platformdirs

    return platformdirs.user_state_path(_APPLICATION)


def cache_folder() -> Path:
    import platformdirs

    return platformdirs.user_cache_path(_APPLICATION)


def default_config_file() -> Path:
    import platformdirs

    return platformdirs.user_config_path(_APPLICATION) / "config.toml"
