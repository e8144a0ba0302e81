"""Writes config.md from the YAML files and their comments: ./run python docs/config_reference.py"""

import re
from collections.abc import Iterator
from pathlib import Path

DOCS = Path(__file__).parent
SECTIONS = {
    "Every run": "config",
    "`agent=ppo`": "agent/ppo",
    "`agent=ppo_search`": "agent/ppo_search",
    "Every off-policy agent": "agent/_off_policy",
    "`agent=sac`": "agent/sac",
    "`agent=ddpg`": "agent/ddpg",
    "`agent=dqn`": "agent/dqn",
    "`agent=iql`": "agent/iql",
    "`agent=diamond`": "agent/diamond",
}
INTRODUCTION = """\
# Config reference

`config_reference.py` writes this page from `conf/`, and a test keeps the two alike. The other agents in
[`conf/agent/`](../conf/agent) change only these keys' values. Tuned files change defaults too: `--cfg` prints what a
command would use.
"""


def keys(file: Path, prefix: str) -> Iterator[str]:
    section, meanings = "", dict[str, str]()
    for line in file.read_text().splitlines():
        if not (match := re.fullmatch(r"( *)(\w+):(?: ([^ #].*?))?(?:  # (.*))?", line)):
            continue
        indent, name, default, meaning = match.groups()
        section = section if indent else "" if default else f"{name}."
        if name in ("defaults", "_target_") or not (default or meaning):
            continue
        meaning = meanings[name] = meaning or meanings.get(name, "")  # a key that comes again need not repeat itself
        if not meaning:
            raise SystemExit(f"{file}: {name} needs a comment that says what it means.")
        key, text = prefix + (section if indent else "") + name, re.sub(r"[<_]", r"\\\g<0>", meaning)
        yield f"| `{key}` | {f'`{default}`' if default and '${' not in default else ''} | {text} |\n"


def page() -> str:
    text = INTRODUCTION
    for title, name in SECTIONS.items():
        rows = keys(DOCS.parent / "conf" / f"{name}.yaml", "agent." * name.startswith("agent/"))
        text += f"\n## {title}\n\n| key | default | meaning |\n|---|---|---|\n{''.join(rows)}"
    return text


if __name__ == "__main__":
    (DOCS / "config.md").write_text(page())
