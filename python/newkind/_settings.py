"""Python's values as the `key=value` overrides that the library takes."""

import json
from collections.abc import Mapping

KEYS = {"method": "finetune.method", "model": "backbone.model"}


def overrides(settings: Mapping[str, object] | None, **arguments: object) -> list[str]:
    """Arguments that are None are left out, and `settings` comes last."""
    named = {KEYS.get(name, name): value for name, value in arguments.items() if value is not None}
    spelled = {
        key: json.dumps(value, ensure_ascii=False) if isinstance(value, bool | list | tuple) else value
        for key, value in {**named, **(settings or {})}.items()
    }
    return [f"{key}={value}" for key, value in spelled.items()]
