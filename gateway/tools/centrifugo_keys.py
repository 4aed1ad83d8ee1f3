"""Prints every configuration key of a Centrifugo release, read from its Go source.

go mod download -json github.com/centrifugal/centrifugo/v6@v6.9.1    # prints the folder as "Dir"
python3 gateway/tools/centrifugo_keys.py FOLDER >gateway/src/app/config/centrifugo_keys.txt
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

STRUCT = re.compile(r"^type (\w+) struct \{\n(.*?)^\}", re.MULTILINE | re.DOTALL)
FIELD = re.compile(r'^\s*(?:\w+\s+)?(\S+)\s+`[^`]*?mapstructure:"([^"]*)"', re.MULTILINE)
ALIAS = re.compile(r"^type (\w+) (?:= )?(\S+)$", re.MULTILINE)


def keys(source: str) -> list[str]:
    structs = {name: FIELD.findall(body) for name, body in STRUCT.findall(source)}
    aliases = dict(ALIAS.findall(source))

    def walk(kind: str, path: str) -> Iterator[str]:
        kind = kind.replace("configtypes.", "").lstrip("*")
        if kind in aliases:
            yield from walk(aliases[kind], path)
        elif kind.startswith("[]") and kind[2:] in structs:
            yield from walk(kind[2:], f"{path}[]")
        elif kind in structs:
            for field, key in structs[kind]:
                if key != "-":
                    yield from walk(field, path if key == ",squash" else f"{path}.{key}")
        else:
            yield path.lstrip(".")

    return sorted(walk("Config", ""))


def main() -> None:
    root = Path(sys.argv[1])
    files = [root / "internal/config/config.go", *root.glob("internal/configtypes/*.go")]
    source = "".join(file.read_text() for file in files if not file.name.endswith("_test.go"))
    version = root.name.split("@")[-1]
    print(f"# The keys of Centrifugo {version}, written by gateway/tools/centrifugo_keys.py.")
    print("\n".join(keys(source)))


if __name__ == "__main__":
    main()
